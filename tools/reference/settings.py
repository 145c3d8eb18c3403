from collections.abc import Iterator, Mapping, Sequence
from dataclasses import MISSING, fields, is_dataclass
from typing import Literal, get_args, get_origin, get_type_hints

from a2a_receipts.proxy.config import ProxyConfig
from a2a_receipts.seal.config import GateConfig
from a2a_receipts.seal.desk.config import DeskConfig

from .fields import descriptions, item, shown

_PAGE = """\
# Settings

The proxy, the gate and the desk each read a TOML file at start, which may begin with `version = 1`.
An unknown name is an error. Paths count from the file's folder. Write times in seconds.

Defaults stand in parentheses below. The tables `tls`, `desk` and `sign_on` are optional, so their required settings are
needed only if you write the table.

## The proxy

Name the file with `proxy --config`. A [flag](commands.md) wins over a variable, and a variable wins over the file.

{proxy}

## Environment variables

Each setting of the proxy has a variable, so `trust.max_age` is `A2A_RECEIPTS_TRUST_MAX_AGE`.
`A2A_RECEIPTS_CONFIG` names the file. Separate a list's values with commas. Paths count from the working folder.
An empty variable is an error, and so is a name that is close to a setting's.

To keep a secret out of the environment, add `_FILE` to the name and give a path, as in `A2A_RECEIPTS_LEDGER_FILE`.
This also works for [the key and its passphrase](keys.md), and for the variables that `token_env` names.

## The gate

Name the file with `proxy --gate`. Write `issuers[]` as one `[[issuers]]` table for each issuer.

{gate}

## The desk

The desk reads `desk.toml`, or the file that `desk --config` names.

{desk}
"""


def page() -> str:
    files = {"proxy": ProxyConfig, "gate": GateConfig, "desk": DeskConfig}
    return _PAGE.format_map({name: "\n".join(_items(kind)) for name, kind in files.items()})


def _items(kind: type, prefix: str = "") -> Iterator[str]:
    """A table with a description of its own is explained elsewhere. Any other is listed setting by setting."""
    hints, described = get_type_hints(kind), descriptions(kind)
    for field in fields(kind):
        hint = hints[field.name]
        name = prefix + field.name + (".NAME" if get_origin(hint) is Mapping else "")
        if field.name not in described:
            (table,) = (each for each in (hint, *get_args(hint)) if isinstance(each, type) and is_dataclass(each))
            yield from _items(table, name + ("[]." if get_origin(hint) is Sequence else "."))
            continue
        note = shown(field.name, field.default) if field.default is not MISSING else ""
        if field.default is field.default_factory is MISSING:
            note = "required"
        choices = [f"`{each}`" for each in get_args(hint)] if get_origin(hint) is Literal else []
        values = f" It is {', '.join(choices[:-1])} or {choices[-1]}." if choices else ""
        yield item(name, note, described[field.name] + values)
