import tracemalloc

from a2a_receipts.core.claims import view_claims
from a2a_receipts.format.canonical import canonical
from a2a_receipts.wire.dialects import RPC_1
from a2a_receipts.wire.digests import TaskView
from a2a_receipts.wire.events import STATUS, Event


def claims_and_peak_memory(tokens):
    view = TaskView(10, begins=True)
    tracemalloc.start()
    try:
        for number in range(tokens + 1):
            message = {"messageId": str(number), "parts": [{"text": "word"}]}
            status = {"state": "TASK_STATE_WORKING" if number < tokens else "TASK_STATE_COMPLETED", "message": message}
            view.apply(Event(STATUS, {"taskId": "t", "status": status}, (), RPC_1))
        return canonical(view_claims(view, [])), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_neither_the_receipt_nor_the_memory_grows_with_the_status_messages():
    (few, little), (many, much) = claims_and_peak_memory(50), claims_and_peak_memory(5000)
    assert len(few) == len(many) and few != many and much < little + 20_000
