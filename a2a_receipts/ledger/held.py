"""Checkpoints that an auditor has kept. One has weight because it was held, even if its key is revoked or expired."""

from pathlib import Path
from typing import NamedTuple

from ..base.errors import ConfigError, Malformed
from ..base.limits import Limits
from ..format import jsontext
from ..format.profile import BUILT_IN, load_profiles
from ..format.receipt import CheckFailed, Receipt, check_integrity
from ..format.results import Reason
from ..verify.trust import Trust
from ..verify.verdict import RefusalCode, Verdict
from ..verify.verifier import Verifier
from .checkpoint import read_checkpoint
from .protocol import Head


class Held(NamedTuple):
    name: str
    receipt: Receipt
    head: Head
    issuer: str  # the DID in its kid


def load_held(path: Path, trust: Trust | None = None) -> Held:
    """Its signature holds; whose key that is has not been looked up."""
    receipt = jsontext.load_file(path, Limits.receipt_text_bytes)
    try:
        signed = check_integrity(receipt, trust.verifier().profiles if trust else load_profiles(BUILT_IN))
        return Held(str(path), receipt, read_checkpoint(receipt), signed.did)
    except (CheckFailed, Malformed) as error:
        cause = error.detail if isinstance(error, CheckFailed) else error
        raise ConfigError(f"{path} is not a usable checkpoint: {cause}") from None


async def verify_held(verifier: Verifier, held: Held) -> Verdict:
    verdict = await verifier.verify_value(held.receipt)
    verdict.refusals = tuple(
        each for each in verdict.refusals if each.code != RefusalCode.NOT_FRESH
    )  # it is meant to be old
    return verdict


def was_genuine(verdict: Verdict) -> bool:
    """The issuer publishes this key, even if revoked or expired, and the policy has nothing against the receipt."""
    published = verdict.reason in (Reason.KEY_RESOLVED, Reason.KEY_REVOKED)
    return published and all(each.code == RefusalCode.KEY_EXPIRED for each in verdict.refusals)
