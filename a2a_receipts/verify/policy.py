"""Whether to accept a receipt: a question apart from whether its signature and key hold."""

import time
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any

from ..base.encoding import from_timestamp, printable
from ..base.errors import ConfigError
from ..did.document import Key
from ..format.did_syntax import require_did
from ..format.receipt import Receipt, Signed
from .verdict import Refusal, RefusalCode

CLOCK_SKEW_SECONDS = 300

_MEMBERS = frozenset(
    ("schema", "issuer", "subject_card", "task_id", "claims", "register", "issued_at", "content_id", "signature")
)
_SIGNATURE_MEMBERS = frozenset(("alg", "kid", "signer_public_key", "sig"))


@dataclass(frozen=True, kw_only=True)
class Policy:
    """Always demands VALID, and that `issuer` is the DID in `kid`. None adds no demand; [] allows nothing."""

    trusted_issuers: Collection[str] | None = None
    algorithms: Collection[str] | None = None
    max_age: float | None = None  # seconds
    require_assertion_method: bool = False

    def __post_init__(self) -> None:
        for name in ("trusted_issuers", "algorithms"):
            value = getattr(self, name)
            if isinstance(value, str) or not (value is None or isinstance(value, Iterable)):
                raise ConfigError(f"{name} takes a list, not one value")
            object.__setattr__(self, name, None if value is None else frozenset(value))
        for did in self.trusted_issuers or ():
            require_did(did)
        if self.max_age is not None and not (isinstance(self.max_age, int | float) and self.max_age > 0):
            raise ConfigError("max_age must be a number of seconds above 0")

    def trusts(self, did: str) -> bool:
        return self.trusted_issuers is None or did in self.trusted_issuers

    def refusals(self, receipt: Receipt, signed: Signed) -> tuple[Refusal, ...]:
        found = self.key_refusals(signed.did, signed.alg)
        if receipt["issuer"] != signed.did:
            named = printable(receipt["issuer"])
            found += (
                Refusal(RefusalCode.ISSUER_MISMATCH, f"it names {named} as issuer, but its key id is {signed.kid}"),
            )
        if twin := _case_twin(receipt, _MEMBERS) or _case_twin(receipt["signature"], _SIGNATURE_MEMBERS):
            found += (Refusal(RefusalCode.AMBIGUOUS_RECEIPT, f"some readers would take {twin} for {twin.casefold()}"),)
        if self.max_age is not None and not -CLOCK_SKEW_SECONDS <= _age(receipt) <= self.max_age:
            issued_at = printable(receipt["issued_at"])
            found += (Refusal(RefusalCode.NOT_FRESH, f"{issued_at} is not within the last {self.max_age:g} seconds"),)
        return found

    def key_refusals(self, did: str, alg: str) -> tuple[Refusal, ...]:
        found: tuple[Refusal, ...] = ()
        if not self.trusts(did):
            found += (Refusal(RefusalCode.UNTRUSTED_ISSUER, f"{did} is not among the trusted issuers"),)
        if self.algorithms is not None and alg not in self.algorithms:
            found += (Refusal(RefusalCode.ALGORITHM_NOT_ALLOWED, f"{alg} is not among the allowed algorithms"),)
        return found

    def use_refusals(self, key: Key | None) -> tuple[Refusal, ...]:
        if self.require_assertion_method and not (key and key.asserts):
            return (Refusal(RefusalCode.NOT_ASSERTION_METHOD, "no DID document lists the key under assertionMethod"),)
        return ()


def _case_twin(holder: dict[str, Any], known: frozenset[str]) -> str | None:
    """Go's JSON reader ignores the case of names, so there an added "Issuer" replaces the issuer that was checked."""
    if known.issuperset(holder):
        return None
    return next((name for name in holder if name not in known and name.casefold() in known), None)


def _age(receipt: Receipt) -> float:
    try:
        return time.time() - from_timestamp(receipt["issued_at"])
    except ValueError:
        return float("nan")
