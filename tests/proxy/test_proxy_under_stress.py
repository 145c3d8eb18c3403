"""A little of each stress benchmark. Their targets for memory are left to the full runs."""

import pytest
from support import ROOT


@pytest.fixture(autouse=True)
def benchmarks(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)


def unmet(rows):
    return [row for row in rows if not row.met and not row.name.startswith("memory")]


async def test_open_streams_all_end_with_receipts_and_leave_no_file_open():
    from benchmarks import streams

    assert unmet(await streams.run(streams=50, wave_count=4)) == []


@pytest.mark.parametrize("store", ["PostgreSQL", "SQLite"])
async def test_faults_cost_no_verdict_no_outcome_and_no_seen_receipt(store):
    from benchmarks import soak

    assert unmet(await soak.run(rounds=1, stores=[store])) == []
