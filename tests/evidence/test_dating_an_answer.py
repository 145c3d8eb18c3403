"""An answer that rests on two receipts is only as old as the younger."""

from a2a_receipts.format.claims import SUPPLEMENTS, claims_of, request_digests
from a2a_receipts.format.receipt import REPLY_SLOT, SLOT
from a2a_receipts.signing.identity import sign_receipt
from a2a_receipts.wire.digests import TaskView
from a2a_receipts.wire.saved import read_saved


async def test_a_later_supplement_does_not_borrow_the_time_of_the_tasks_receipt(story):
    await story.begin("key")
    await story.call()
    first, evidence = (await story.verdict())[1]["as_of"]["time"], story.read()
    task = evidence["replies"][0]["body"]["result"]["task"]
    receipt, task["artifacts"][0]["name"] = task["metadata"][SLOT], "written afterwards"
    (view := TaskView(10)).apply(read_saved(task))
    digests = view.further_digests(request_digests(receipt["claims"]), of_outcome=True)
    claims = [{"type": kind, "evidence_sha256": each} for kind, each in digests.items()]
    claims += [{"type": SUPPLEMENTS, "evidence_sha256": receipt["content_id"]}, *claims_of(receipt, "a2a.request")]
    task["metadata"][REPLY_SLOT] = await sign_receipt(story.identity, receipt["subject_card"], task["id"], claims)
    story.write(evidence)
    await story.later()
    await story.stamp()
    code, verdict = await story.verdict()
    assert code == 0 and verdict["as_of"]["time"] > first and first not in " ".join(verdict["as_of"]["notes"])
