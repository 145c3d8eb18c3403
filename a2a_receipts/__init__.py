"""Signed receipts for A2A agents: who answered, to which request, with exactly what."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .base.errors import ReceiptsError
    from .base.limits import Limits
    from .interceptor import Interceptor
    from .runtime.context import current_task
    from .signing.identity import Identity
    from .verify.policy import Policy
    from .verify.verdict import ReceiptRefused, Verdict
    from .verify.verifier import Verifier

__all__ = [
    "Identity",
    "Interceptor",
    "Limits",
    "Policy",
    "ReceiptRefused",
    "ReceiptsError",
    "Verdict",
    "Verifier",
    "current_task",
]

_HOMES = {
    "Identity": "signing.identity",
    "Interceptor": "interceptor",
    "Limits": "base.limits",
    "Policy": "verify.policy",
    "ReceiptRefused": "verify.verdict",
    "ReceiptsError": "base.errors",
    "Verdict": "verify.verdict",
    "Verifier": "verify.verifier",
    "current_task": "runtime.context",
}

if not TYPE_CHECKING:
    # Loaded on first use, so that the command line starts without the cryptography.
    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f".{_HOMES[name]}", __name__), name)
        return value
