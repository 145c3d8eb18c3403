"""Making a task whole, when a stream or a push showed only part of it."""

import math
from collections.abc import Mapping

from ..base.errors import ReceiptsError, cause_of
from ..wire.digests import TaskView
from ..wire.events import Event
from ..wire.hashing import Run
from .needs import Compute, Fetch, Steps


class PartialView(ReceiptsError):
    """Earlier artifacts may be missing, and the whole task could not be had."""


def fetch_task(task_id: str) -> Steps[Event]:
    try:
        task: Event = yield Fetch(task_id)
    except Exception as error:
        raise PartialView(f"the whole task could not be fetched: {cause_of(error)}") from error
    return task


def complete(view: TaskView, earlier: Mapping[str, list[Run]] | None = None) -> Steps[Event]:
    """Gives the fetched task. Raises PartialView without it, and Malformed if it is not what was delivered."""
    task = yield from fetch_task(view.task_id)
    yield Compute(math.inf, view.complete, (task, earlier))
    return task
