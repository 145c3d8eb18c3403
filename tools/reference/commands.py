# ruff: noqa: SLF001 - argparse has no public way to read a parser back.
import argparse
import re
from collections.abc import Iterator

from a2a_receipts.cli import EXIT_CODES, build_parser
from a2a_receipts.cli.proxy import SETTINGS_GROUP

from .markdown import table

_PAGE = """\
# Commands

Each command follows `a2a-receipts` and takes `--help`. Input files must be UTF-8.

{commands}

## Shared options

{shared}

## Exit codes

{codes}

With several receipts, the code is the first of 1, 3, 4 and 2 that applies. A file that cannot be opened always gives 2.
`resolve` gives 3 if the DID does not resolve, and 1 if none of its keys can sign.

## Output for scripts

`call` exits with 0 for a signed pause or failure too, so read `state` from `call --json`. That adds `state`, `answer`,
`parts`, `task` and `context` to [the verdict's members](files.md). They are null unless the reply is accepted.
If there is no reply to judge, it prints only `accepted` and `error`.

`resolve --json` prints `did`, `url`, `source`, `fetched_at`, `keys`, `skipped` and `error`. Each key has `id`, `alg`,
`public_key`, `revoked`, `expired` and `assertion_method`. A did:webvh adds `version_id`, `version_time` and
`deactivated`.

`conformance --json` prints each case's `id`, `pass`, `expected` and verdict. With `--resolver`, it adds `differs`, the
other verdict as `map`, and the document's differing members as `changed`.
"""
_SHARED = re.compile(r"\S+ options")  # the title of a group that several commands take
# Flags, variables, paths and URLs in a help text
_CODE = re.compile(r"(?<![\w-])(--[a-z-]+|\w+_[\w*]*|\w+://(?:[\w/:.]*\w)?|[\w-]+\.(?:jsonl?|toml|db|pem))")


def page() -> str:
    shared: dict[str, list[str]] = {}
    commands = [block for command in _subcommands(build_parser()) for block in _blocks(command, shared, [])]
    return _PAGE.format(
        commands="\n\n".join(filter(None, commands)),
        shared="\n\n".join(f"### {_capitalized(title)}\n\n" + "\n".join(items) for title, items in shared.items()),
        codes=table(["Code", "Meaning"], [(str(code), _sentence(text)) for code, text in EXIT_CODES.items()]),
    )


def _blocks(command: argparse.ArgumentParser, shared: dict[str, list[str]], said: list[str]) -> Iterator[str]:
    """Adds to `shared` the groups that it links to, and leaves out what was `said` of all the command's siblings."""
    own, links = [], []
    for group in command._action_groups:
        if _SHARED.fullmatch(title := group.title or ""):
            shared[title] = _items(group._group_actions)
            links.append(f"[{title.removesuffix(' options')}](#{title.replace(' ', '-').replace(':', '')})")
        elif title == SETTINGS_GROUP:
            flags = ", ".join(f"`{each.option_strings[0]}`" for each in group._group_actions)
            own.append(f"- These flags override [settings](settings.md): {flags}.")
        else:
            own += [item for item in _items(group._group_actions) if item not in said]
    words = command.prog.split()[1:]
    yield f"#{'#' * len(words)} {' '.join(words)}"
    if command.get_default("act") or not _subcommands(command):
        yield _sentence(command.description or "") + (f" Shared options: {', '.join(links)}." if links else "")
    yield "\n".join(own)
    first, *others = [_items(each._actions) for each in _subcommands(command)] or [[]]
    if common := [item for item in first if all(item in other for other in others)]:
        yield f"Every `{words[0]}` command takes:"
        yield "\n".join(common)
    for each in _subcommands(command):
        yield from _blocks(each, shared, common)


def _subcommands(parser: argparse.ArgumentParser) -> list[argparse.ArgumentParser]:
    holders = [action for action in parser._actions if isinstance(action, argparse._SubParsersAction)]
    return [command for holder in holders for command in holder.choices.values()]


def _items(actions: list[argparse.Action]) -> list[str]:
    return [_item(each) for each in actions if not isinstance(each, argparse._HelpAction | argparse._SubParsersAction)]


def _item(action: argparse.Action) -> str:
    if not action.help:
        raise ValueError(f"the argument {action.dest} has no help text")
    value = "|".join(action.choices) if action.choices else action.metavar or action.dest.upper()
    usage = f"{', '.join(action.option_strings)} {'' if action.nargs == 0 else value}".strip()
    required = " (required)" if action.required and action.option_strings else ""
    return f"- `{usage}`{required}: {_sentence(action.help % vars(action))}"


def _sentence(text: str) -> str:
    return _capitalized(_CODE.sub(r"`\1`", text)) + "."


def _capitalized(text: str) -> str:
    return text if text.startswith("did:") else text[:1].upper() + text[1:]
