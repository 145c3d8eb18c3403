"""The approval desk: where signed-in people decide on parked actions, and Seals are issued."""

from importlib.util import find_spec

from ...base.errors import ConfigError


def require_extra() -> None:
    if find_spec("webauthn") is None:
        raise ConfigError('the desk needs its extra: pip install "a2a-receipts[desk]"')
