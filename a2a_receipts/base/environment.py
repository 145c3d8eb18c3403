"""Environment variables. Any may be a secret, so each can come from a file, and no error quotes a value."""

import os
from pathlib import Path

from .errors import ConfigError
from .limits import MIB

PREFIX = "A2A_RECEIPTS_"
FROM_FILE = "_FILE"


def is_set(name: str) -> bool:
    return name in os.environ or name + FROM_FILE in os.environ


def variable(name: str) -> str | None:
    """The value of NAME, or the text of the file that NAME_FILE names."""
    if (path := os.environ.get(name + FROM_FILE)) is None:
        return os.environ.get(name)
    if os.environ.get(name):
        raise ConfigError(f"both {name} and {name}{FROM_FILE} are set; keep one")
    return read_secret(Path(path), name + FROM_FILE)


def read_secret(path: Path, named_by: str) -> str:
    """Without the line breaks around it. The path is not quoted, since the secret may have been put in its place."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MIB + 1)
    except OSError as error:
        raise ConfigError(f"the file that {named_by} names cannot be read: {error.strerror}") from None
    except ValueError:
        raise ConfigError(f"the file that {named_by} names is not UTF-8 text") from None
    if len(text) > MIB or not text.strip():
        raise ConfigError(f"the file that {named_by} names is {'over 1 MiB' if len(text) > MIB else 'empty'}")
    return text.strip("\n")
