"""An issuer's signed list of revoked Seals, approvers and keys. See docs/reference/seal-format.md.

A list may drop a Seal once that has expired by every gate's clock. A key that one list has revoked stays revoked, even
if later lists leave it out.
"""

import time
from collections.abc import Iterable
from typing import Any, NamedTuple

from ..base.encoding import b64url, timestamp
from ..base.errors import ConfigError, Malformed
from ..base.limits import Limits
from ..signing.identity import Identity
from .format import canonical
from .format.keys import KEY_BYTES, SIGNATURE_BYTES, read_bytes, sealing_key, signature_holds
from .format.seal import read_time

VERSION = 1
# Signed bytes that do not start as JSON does can be neither a Seal nor a receipt.
_CONTEXT = b"a2a-receipts seal revocations\n"


class Revocations(NamedTuple):
    issuer: str
    sequence: int  # rises whenever the lists change
    issued_at: float
    expires_at: float
    seal_ids: frozenset[str]
    approvers: frozenset[str]
    keys: frozenset[bytes]
    signed_by: bytes


async def sign_revocations(
    identity: Identity,
    sequence: int,
    *,
    seal_ids: Iterable[str] = (),
    approvers: Iterable[str] = (),
    keys: Iterable[bytes] = (),
    lifetime: float = 300,
    issued_at: float | None = None,
) -> bytes:
    if isinstance(seal_ids, str) or isinstance(approvers, str):  # its letters would be revoked, and nothing else
        raise ConfigError("seal_ids and approvers are lists, even of one")
    key, now = sealing_key(identity), time.time() if issued_at is None else issued_at
    body = {
        "revocations_version": VERSION,
        "issuer": identity.did,
        "sequence": sequence,
        "issued_at": timestamp(now),
        "expires_at": timestamp(now + lifetime),
        "seal_ids": sorted(seal_ids),
        "approvers": sorted(approvers),
        "keys": sorted(map(b64url, keys)),
        "signed_by": b64url(key.signer.public_key),
    }
    return canonical.dumps(body | {"list_signature": b64url(await key.sign(_CONTEXT + canonical.dumps(body)))})


def read_revocations(text: bytes) -> Revocations:
    """Checks the signature under the carried key; whose key that is remains to be asked. Raises Malformed."""
    body = canonical.loads(text, Limits.revocation_list_bytes)
    if not isinstance(body, dict) or canonical.whole_number(body.get("revocations_version")) != VERSION:
        raise Malformed(f"it is not a revocation list of version {VERSION}")
    signature = read_bytes(body.pop("list_signature", None), SIGNATURE_BYTES)
    signed_by = read_bytes(body.get("signed_by"), KEY_BYTES)
    if not (signature and signed_by and signature_holds(signed_by, _CONTEXT + canonical.dumps(body), signature)):
        raise Malformed("its signature does not hold")
    try:
        issuer, issued_at, expires_at = _texts([body["issuer"], body["issued_at"], body["expires_at"]])
        keys = [read_bytes(key, KEY_BYTES) for key in _texts(body["keys"])]
        sequence = int(body["sequence"].spelling) if isinstance(body["sequence"], canonical.Number) else -1
        if None in keys or not 0 <= sequence < 2**53:
            raise ValueError
        times = read_time(issued_at), read_time(expires_at)
        revoked = frozenset(_texts(body["seal_ids"])), frozenset(_texts(body["approvers"]))
    except (KeyError, ValueError):
        raise Malformed("a member is missing or of the wrong type") from None
    return Revocations(issuer, sequence, *times, *revoked, frozenset(filter(None, keys)), signed_by)


def _texts(value: Any) -> list[str]:
    if not (isinstance(value, list) and all(isinstance(each, str) for each in value)):
        raise ValueError
    return value
