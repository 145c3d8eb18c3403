"""Asks for a key's passphrase. It is never an argument, which the machine's other users could read."""

import sys
import warnings
from getpass import GetPassWarning, getpass

from ..base.environment import variable
from ..base.errors import ConfigError
from ..signing.keystore import KeyStore
from ..signing.signer import PASSPHRASE_VARIABLE


def needed_passphrase(store: KeyStore, *, for_log: bool = False) -> str | None:
    """Asks at a terminal, if the identity's key has a passphrase and the environment does not give it."""
    if variable(PASSPHRASE_VARIABLE) or not (sys.stdin and sys.stdin.isatty()):
        return None
    protected = store.is_protected(store.read()) or (for_log and store.update_key_is_protected())
    return ask_passphrase() if protected else None


def ask_passphrase(*, twice: bool = False) -> str:
    try:
        with warnings.catch_warnings(action="error", category=GetPassWarning):  # or it would be echoed
            passphrase = getpass("Passphrase: ")
            if not passphrase:
                raise ConfigError("the passphrase is empty")
            if twice and getpass("Passphrase again: ") != passphrase:
                raise ConfigError("the two passphrases differ")
    except GetPassWarning:
        raise ConfigError(f"there is no terminal to ask at; set {PASSPHRASE_VARIABLE}") from None
    except (EOFError, UnicodeError):
        raise ConfigError("no passphrase could be read") from None
    return passphrase
