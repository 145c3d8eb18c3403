"""Takes the core's steps to their end, and keeps large work off the event loop."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, ParamSpec, TypeVar

from ..base.limits import Limits
from ..core.needs import Compute, InTime, Need, Steps

P = ParamSpec("P")
T = TypeVar("T")


async def by_size(size: float, limits: Limits, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    if size <= limits.inline_bytes:
        return work(*args, **kwargs)
    return await asyncio.to_thread(work, *args, **kwargs)


async def drive(steps: Steps[T], meet: Callable[[Need], Awaitable[Any]], limits: Limits) -> T:
    """`meet` answers the needs that differ between a server and a client."""
    resume: Callable[[Any], Need] = steps.send
    answer: Any = None
    deadline = None
    while True:
        try:
            need = resume(answer)
        except StopIteration as end:
            result: T = end.value
            return result
        finally:
            answer = None  # a failure would otherwise refer to itself, through this frame
        try:
            if type(need) is Compute:
                answer = await by_size(need.size, limits, need.work, *need.arguments)
            elif type(need) is InTime:
                if deadline:
                    await asyncio.sleep(0)  # signing may never wait, and a long list would hold the event loop
                deadline = deadline or asyncio.get_running_loop().time() + limits.signing_seconds
                async with asyncio.timeout_at(deadline):
                    answer = await drive(need.steps, meet, limits)
            else:
                answer = await meet(need)
            resume = steps.send
        except BaseException as error:
            resume, answer = steps.throw, error
