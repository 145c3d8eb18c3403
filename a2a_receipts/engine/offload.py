"""Keeps large bodies off the event loop, and small ones off the thread pool."""

import asyncio
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from ..base.limits import Limits

P = ParamSpec("P")
T = TypeVar("T")


async def by_size(size: int, limits: Limits, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    if size <= limits.inline_bytes:
        return work(*args, **kwargs)
    return await asyncio.to_thread(work, *args, **kwargs)
