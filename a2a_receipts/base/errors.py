"""Every error that the library raises on purpose. None of their messages holds a key or user content."""


class ReceiptsError(Exception):
    """The root of our errors."""


class ConfigError(ReceiptsError, ValueError):
    """A setting, an argument or a stored file cannot be used."""


class Malformed(ReceiptsError, ValueError):
    """Content is broken, past a limit, or such that two readers could take it differently."""


class Unresolvable(ReceiptsError):
    """A DID document could not be obtained. This says nothing against the receipt."""


class LedgerUnavailable(ReceiptsError):
    """The ledger could not be read or written just now."""


def cause_of(error: BaseException) -> str:
    """Other people's exceptions may quote user content, so only their type is told."""
    return str(error) if isinstance(error, ReceiptsError) else type(error).__name__
