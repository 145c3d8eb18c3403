"""What to do next about a verdict. It changes no result."""

from collections.abc import Iterator

from .documents import Trust, self_certified
from .receipts import claims_of, signer_of
from .request import OTHER_ADDRESS
from .verdicts import Verdict

NO_DOCUMENT = "This neither proves nor disproves the receipt. Give the DID document of {} with --did-documents."
OR_BUNDLED = " The documents that a file carries count only with --trust-bundle-documents."
OWN_DOCUMENT = (
    "A did:{} is its own document, but with --did-documents nothing else is consulted. Check it without that option."
)
OLD_DOCUMENT = (
    "The DID document of {} has no such signing key. It may be out of date, as after a key rotation: "
    "get the issuer's current one and check again. If that lacks the key too, anyone could have signed."
)
NO_ALGORITHM = "This is no sign of forgery. Install a newer `cryptography`, and check again."
NO_URL = "If the tenant was in the URL, the body alone cannot match. The evidence file of `call --save` holds both."
GREW = "The log grew from each checkpoint that you hold."
IS_CHECKPOINT = "This is a ledger's checkpoint, not a task's receipt. To check a bundle by it, give it as --checkpoint."


def key_advice(found: Verdict, trust: Trust) -> Iterator[str]:
    did = signer_of(found["receipt"])
    if found["reason"] == "DID_UNRESOLVABLE" and self_certified(did):
        yield OWN_DOCUMENT.format(did.split(":")[1])
    elif found["reason"] == "DID_UNRESOLVABLE":
        yield NO_DOCUMENT.format(did) + (OR_BUNDLED if "part" in found and not trust.believes_files else "")
    elif found["reason"] == "KEY_NOT_IN_DID_DOCUMENT" and not self_certified(did):
        yield OLD_DOCUMENT.format(did)


def advice_on(found: Verdict, trust: Trust) -> list[str]:
    advice = [NO_ALGORITHM] if found["result"] == "NOT_CHECKED" else []
    advice += [GREW] if found["accepted"] and trust.checkpoints else []
    for each in found.get("parts", [found]):
        advice += key_advice(each, trust) if "receipt" in each and trust.keys is None else ()
    if "receipt" in found:
        advice += [NO_URL for each in found["refusals"] if each["detail"] == OTHER_ADDRESS]
        advice += [IS_CHECKPOINT] if found["issuer"] and claims_of(found["receipt"], "ledger.checkpoint") else []
    return [*dict.fromkeys(advice)]
