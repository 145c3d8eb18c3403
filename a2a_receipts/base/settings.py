"""Reads TOML into dataclasses, refusing what they do not name: a misspelt setting must not pass for a default."""

import difflib
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import MISSING, fields, is_dataclass
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

from .errors import ConfigError

T = TypeVar("T")

_WORDS = {
    str: "text in quotes",
    Path: "a path in quotes",
    int: "a whole number",
    float: "a number",
    bool: "true or false",
}
_TRUTHS = {"true": True, "1": True, "false": False, "0": False}


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8 text") from None
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{path} is not TOML: {error}") from None


def _check_version(table: dict[str, Any], path: Path, current: int) -> None:
    """Takes `version` out of the table. A file without one is version 1."""
    if (version := table.pop("version", 1)) != current or version is True:
        advice = ", written without quotes" if isinstance(version, str) else ""
        raise ConfigError(f"{path} has version {version!r}; this release reads {current}{advice}")


def read_with_flags(path: Path | None, version: int, flags: dict[str, Any]) -> dict[str, Any]:
    """Flags win over the file. Paths in the file count from its folder, and those in flags must be absolute."""
    table = _read_toml(path) if path else {}
    if path:
        _check_version(table, path, version)
    return dict(merged(table, flags))


def merged(under: Any, over: Any) -> Any:
    """Tables are joined name by name. Any other value replaces what was there."""
    if isinstance(under, dict) and isinstance(over, dict):
        return under | {name: merged(under.get(name), value) for name, value in over.items()}
    return over


def settings_of(kind: type) -> Iterator[tuple[tuple[str, ...], Any]]:
    """The place and the type of each setting, through the tables that have fixed names."""
    hints = get_type_hints(kind)
    for field in fields(kind):
        hint = _without_none(hints[field.name])
        if isinstance(hint, type) and is_dataclass(hint):
            yield from (((field.name, *place), inner) for place, inner in settings_of(hint))
        elif get_origin(hint) is not Mapping:
            yield (field.name,), hint


def from_text(hint: Any, text: str, folder: Path, where: str) -> Any:
    """A setting as the environment gives it: without quotes, and a list divided by commas or spaces."""
    value: Any = text
    if get_origin(hint) is Sequence:
        if not (value := text.replace(",", " ").split()) or text.startswith("["):
            raise ConfigError(f"{where} must be one or more values with commas between them, and no brackets")
        return value
    if hint is bool:
        value = _TRUTHS.get(text.lower(), text)
    elif hint in (int, float):
        with suppress(ValueError):
            value = hint(text)
    return _convert(hint, value, folder, where)


def _without_none(hint: Any) -> Any:
    if get_origin(hint) in (Union, UnionType):
        (hint,) = (each for each in get_args(hint) if each is not NoneType)
    return hint


@contextmanager
def about_file(path: Path | None) -> Iterator[Path]:
    """Gives the folder that relative paths count from, and puts the file's name before any ConfigError."""
    try:
        yield path.absolute().parent if path else Path.cwd()
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}" if path else str(error)) from None


def build(kind: type[T], table: Any, folder: Path, where: str = "") -> T:
    """Relative paths count from `folder`. `where` is the table's dotted name, for messages."""
    if not isinstance(table, dict):
        raise ConfigError(f"{where} must be a table, as in [{where}]")
    prefix, hints = f"{where}." if where else "", get_type_hints(kind)
    known = {field.name: field for field in fields(kind)}  # type: ignore[arg-type]
    for name in table.keys() - known.keys():
        close = difflib.get_close_matches(name, known, 1)
        hint = f"did you mean {close[0]}?" if close else f"the settings here are {', '.join(known)}"
        raise ConfigError(f"there is no setting {prefix}{name}; {hint}")
    for name, field in known.items():
        if name not in table and field.default is MISSING and field.default_factory is MISSING:
            raise ConfigError(f"the setting {prefix}{name} is missing")
    return kind(**{name: _convert(hints[name], value, folder, prefix + name) for name, value in table.items()})


def _convert(hint: Any, value: Any, folder: Path, where: str) -> Any:
    hint = _without_none(hint)
    origin, arguments = get_origin(hint), get_args(hint)
    if isinstance(hint, type) and is_dataclass(hint):
        return build(hint, value, folder, where)
    if origin is Literal:
        if value not in arguments:
            raise ConfigError(f"{where} must be one of {', '.join(arguments)}")
        return value
    if origin is Sequence:
        if not isinstance(value, list):
            raise ConfigError(f"{where} must be a list in [brackets]")
        return tuple(_convert(arguments[0], each, folder, f"{where}[{index}]") for index, each in enumerate(value))
    if origin is Mapping:
        if not isinstance(value, dict):
            raise ConfigError(f"{where} must be a table, as in [{where}]")
        return {name: _convert(arguments[1], each, folder, f"{where}.{name}") for name, each in value.items()}
    if isinstance(value, str) and "\0" in value:
        raise ConfigError(f"{where} holds a NUL character")
    if type(value) is int and value.bit_length() > 63:  # TOML's own bound, which tomllib does not keep
        raise ConfigError(f"{where} is too large a number")
    if hint is Path and isinstance(value, str | Path):
        try:
            return folder / Path(value).expanduser()
        except RuntimeError:
            raise ConfigError(f"{where} starts with ~, but that user's home folder is not known") from None
    if type(value) is hint or (hint is float and type(value) is int):
        return value
    raise ConfigError(f"{where} must be {_WORDS[hint]}")
