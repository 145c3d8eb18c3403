"""A stream that gives its answer token by token in status messages, folded as both sides fold it."""

import json
import time
import tracemalloc

from a2a_receipts import Limits
from a2a_receipts.core.claims import view_claims
from a2a_receipts.format.canonical import canonical
from a2a_receipts.wire.dialects import REST_1
from a2a_receipts.wire.digests import TaskView
from a2a_receipts.wire.replies import read_frame
from a2a_receipts.wire.sse import Framer

from .harness import Row


def fold(tokens):
    """The CPU seconds taken, and the size of the receipt's claims."""
    view, framer = TaskView(Limits.artifacts_per_task, begins=True), Framer(Limits.event_bytes)
    started = time.process_time()
    for number in range(tokens + 1):
        message = {"messageId": str(number), "role": "ROLE_AGENT", "parts": [{"text": "word"}]}
        status = {"state": "TASK_STATE_WORKING" if number < tokens else "TASK_STATE_COMPLETED", "message": message}
        text = json.dumps({"statusUpdate": {"taskId": "t", "status": status}})
        for frame in framer.feed(f"data: {text}\n\n".encode()):
            view.apply(read_frame(frame, REST_1))
    return time.process_time() - started, len(canonical(view_claims(view, [])))


def peak_bytes(tokens):
    tracemalloc.start()
    fold(tokens)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def run():
    tenths = [fold(10_000) for _ in range(10)]
    short, (long, size) = sum(seconds for seconds, _ in tenths) / 10, fold(100_000)
    yield Row("time, 100,000 / 10,000 tokens", long / short, f"{long:.1f} / {short:.1f} s", at_most=13)
    yield Row("size of the claims, 100,000 / 10,000 tokens", size / tenths[0][1], f"{size} bytes", at_most=1)
    much, little = peak_bytes(100_000), peak_bytes(10_000)
    yield Row("peak memory, 100,000 / 10,000 tokens", much / little, f"{much:,} / {little:,} bytes", at_most=1.2)
