"""Takes the core's steps to their end, and keeps large work off the event loop."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, ParamSpec, TypeVar

from ..base.deadlines import Deadline
from ..base.limits import Limits
from ..base.threads import to_its_end
from ..core.needs import Compute, InTime, Need, Steps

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
    ends_at = 0.0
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
                if ends_at:
                    await asyncio.sleep(0)  # signing may never wait, and a long list would hold the event loop
                deadline = Deadline(limits.signing_seconds)
                ends_at = deadline.when = ends_at or deadline.when
                with deadline:
                    answer = await drive(need.steps, meet, limits)
            else:
                answer = await meet(need)
        except BaseException as error:
            resume, answer = steps.throw, error
