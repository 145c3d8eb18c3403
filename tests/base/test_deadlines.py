import asyncio

import pytest

from a2a_receipts.base.deadlines import Deadline


async def wait_within(seconds):
    with Deadline(seconds):
        await asyncio.Event().wait()


async def test_a_short_deadline_is_not_held_up_by_a_long_one():
    long = asyncio.create_task(wait_within(3600))
    await asyncio.sleep(0)
    for seconds in (0.02, 0, 0.01):
        with pytest.raises(TimeoutError):
            await wait_within(seconds)
    assert asyncio.current_task().cancelling() == 0 and not long.done()
    long.cancel()
    with pytest.raises(asyncio.CancelledError):
        await long


async def test_only_the_deadline_that_passed_raises():
    inner_timed_out = False
    with pytest.raises(TimeoutError), Deadline(0.01):
        try:
            await wait_within(3600)
        except TimeoutError:
            inner_timed_out = True
    assert not inner_timed_out


async def test_a_deadline_that_was_left_or_moved_cancels_nothing():
    with Deadline(0.01):
        pass
    with Deadline(0.01) as deadline:
        deadline.when += 3600
        assert await asyncio.sleep(0.03, "slept") == "slept"
