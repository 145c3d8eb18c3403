"""Takes the core's steps to their end, and keeps large work off the event loop."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, ParamSpec, TypeVar

from ..base.deadlines import Deadline
from ..base.limits import Limits
from ..base.threads import to_its_end
from ..core.needs import Compute, InTime, Need, Sleep, Steps, Together
from ..ledger.protocol import Keep

P = ParamSpec("P")
T = TypeVar("T")


async def by_size(size: float, limits: Limits, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    if size <= limits.inline_bytes:
        return work(*args, **kwargs)
    return await to_its_end(work, *args, **kwargs)


async def drive(steps: Steps[T], meet: Callable[[Need], Awaitable[Any]], limits: Limits) -> T:
    """`meet` answers the needs that differ between a server and a client."""
    resume: Callable[[Any], Need] = steps.send
    answer: Any = None
    while True:
        try:
            need = resume(answer)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]
        finally:
            answer = None  # a failure would otherwise refer to itself, through this frame
        resume = steps.send
        try:
            if type(need) is Compute:
                size, work, arguments = need
                answer = work(*arguments) if size <= limits.inline_bytes else await to_its_end(work, *arguments)
            elif type(need) is InTime:
                with Deadline(limits.signing_seconds):
                    answer = await drive(need.steps, meet, limits)
            elif type(need) is Together:
                answer = await _together(need.each, meet, limits)
            elif type(need) is Sleep:
                await asyncio.sleep(need.seconds)
            else:
                answer = await meet(need)
        except BaseException as error:
            resume, answer = steps.throw, error


async def _together(each: list[Steps[T]], meet: Callable[[Need], Awaitable[Any]], limits: Limits) -> list[T]:
    """A receipt waits until all the other steps have ended or have one ready too."""
    busy, all_ready = len(each), asyncio.Event()

    def rest() -> None:
        nonlocal busy, all_ready
        busy -= 1
        if not busy:
            all_ready.set()
            all_ready = asyncio.Event()

    async def meet_in_step(need: Need) -> Any:
        nonlocal busy
        if type(need) is Keep:
            ready = all_ready
            rest()
            try:
                await (asyncio.sleep(0) if ready.is_set() else ready.wait())
            finally:
                busy += 1
        return await meet(need)

    async def one(steps: Steps[T]) -> T:
        try:
            return await drive(steps, meet_in_step, limits)
        finally:
            rest()

    return await asyncio.gather(*map(one, each))
