"""What the operator is told: log events, counters and spans. None of them may carry user content."""

import json
import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import Context, ContextVar
from functools import cache
from typing import Any

log = logging.getLogger("a2a_receipts")

# Label values come from our own code or from the settings, never from traffic. metrics.COUNTERS lists them.
counters: Counter[tuple[str, tuple[tuple[str, str], ...]]] = Counter()
gauges: dict[str, float] = {}
_NO_SPAN = nullcontext()
_agent = ContextVar("a2a_receipts.agent", default="")


@contextmanager
def about(agent: str) -> Iterator[None]:
    """In a proxy with several agents, what is counted and logged within names this one."""
    token = _agent.set(agent)
    try:
        yield
    finally:
        _agent.reset(token)


def fresh_context() -> Context:
    """For work that outlasts a request. It keeps nothing of the request's but the agent's name."""
    context = Context()
    context.run(_agent.set, _agent.get())
    return context


def set_gauges(**levels: float) -> None:
    label = f'{{agent="{agent}"}}' if (agent := _agent.get()) else ""
    gauges.update({name + label: level for name, level in levels.items()})


def count(name: str, **labels: str) -> None:
    if agent := _agent.get():
        labels["agent"] = agent
    counters[name, tuple(labels.items())] += 1


def event(level: int, name: str, **fields: Any) -> None:
    """Logs one line of `name key="value" ...`. The record also has `event` and `fields`, for structured handlers."""
    if log.isEnabledFor(level):
        if agent := _agent.get():
            fields["agent"] = agent
        pairs = " ".join(f"{key}={json.dumps(value)}" for key, value in fields.items())
        log.log(level, "%s %s", name, pairs, extra={"event": name, "fields": fields})


def span(name: str, **attributes: str) -> AbstractContextManager[Any]:
    # With the API installed but nothing set up, a span that goes nowhere would still cost as much as a signature.
    if (trace := _opentelemetry()) is None or type(trace.get_tracer_provider()) is trace.ProxyTracerProvider:
        return _NO_SPAN
    return _recorded_span(name, attributes)


@contextmanager
def _recorded_span(name: str, attributes: dict[str, str]) -> Iterator[None]:
    """An exception's message might quote user content, so only its type is recorded."""
    with _tracer().start_as_current_span(
        f"a2a_receipts.{name}", attributes=attributes, record_exception=False, set_status_on_exception=False
    ) as started:
        try:
            yield
        except Exception as error:
            started.set_attribute("error.type", type(error).__name__)
            started.set_status(_opentelemetry().StatusCode.ERROR)
            raise


@cache
def _opentelemetry() -> Any:
    try:
        from opentelemetry import trace
    except ImportError:
        return None
    return trace


@cache
def _tracer() -> Any:
    return _opentelemetry().get_tracer("a2a_receipts")
