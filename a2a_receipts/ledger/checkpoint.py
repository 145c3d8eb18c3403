"""A log's size and root, signed as an ordinary receipt. It is not itself appended to the log.

A checkpoint has no a2a.outcome claim and is no reply receipt, so it cannot pass for an entry of the log.
"""

from ..base.errors import Malformed
from ..format.receipt import SHA256_HEX, Receipt
from ..signing.identity import Identity, sign_receipt
from .protocol import Head
from .schema import LOG_ID

CHECKPOINT = "ledger.checkpoint"
CHECKPOINT_PATH = "/.well-known/a2a-receipts/checkpoint.json"
VERSION = 1


async def sign_checkpoint(identity: Identity, subject_card: str, head: Head) -> Receipt:
    facts = {"version": VERSION, "log_id": head.log_id, "size": head.size, "root": head.root.hex()}
    claim = {"type": CHECKPOINT, "detail": "an RFC 9162 tree head", **facts}
    return await sign_receipt(identity, subject_card, f"ledger:{head.log_id}", [claim])


def read_checkpoint(receipt: Receipt) -> Head:
    """Takes a receipt whose signature holds. Raises Malformed if it is not a checkpoint."""
    if [each.get("type") for each in receipt["claims"]] != [CHECKPOINT]:
        raise Malformed("this receipt is not a checkpoint")
    version, log_id, size, root = map(receipt["claims"][0].get, ("version", "log_id", "size", "root"))
    if type(version) not in (int, float) or version != VERSION:
        raise Malformed(f"the checkpoint is not of version {VERSION}, which this release reads")
    whole = type(size) in (int, float) and 0 <= size <= 2**53 and size == int(size)
    if not (
        whole and type(log_id) is str and LOG_ID.fullmatch(log_id) and type(root) is str and SHA256_HEX.fullmatch(root)
    ):
        raise Malformed("the checkpoint lacks a proper log_id, size or root")
    if receipt["task_id"] != f"ledger:{log_id}":
        raise Malformed("the checkpoint's task_id does not name its log")
    return Head(log_id, int(size), bytes.fromhex(root))
