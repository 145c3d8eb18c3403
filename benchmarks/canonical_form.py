"""RFC 8785 on a megabyte of mixed text, floats and lists, against the reference's own function."""

import json
import random

from csoai_openshell_harness.interceptor import _canon as reference

from a2a_receipts.format.canonical import canonical

from .harness import measure

WORDS = ["receipt", "agent", "Zoë", "naïve", "東京", "😀", 'say "hi"', "line\nbreak", "the", "of", "task"]


def document():
    records, size = [], 0
    while size < 1_000_000:
        record = {
            "id": len(records),
            "text": " ".join(random.choices(WORDS, k=30)),
            "scores": [random.uniform(-1, 1) for _ in range(8)],
            "totals": [float(random.randrange(1000)), round(random.uniform(0, 1000), 2)],
            "tags": random.sample(WORDS, 3),
        }
        records.append(record)
        size += len(json.dumps(record, ensure_ascii=False).encode())
    return {"records": records}


async def run():
    assert canonical(sample := document()) == reference(sample)
    timings = await measure({"reference": reference, "ours": canonical}, lambda: [document()], rounds=15)
    yield timings.row("1 MB: reference / canonical", "reference", "ours", at_least=8)
