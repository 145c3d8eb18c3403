"""This process's counters, in Prometheus's text format. docs/operations.md lists them."""

from collections import Counter

from .base import telemetry

__all__ = ["prometheus_text"]

Counts = Counter[tuple[str, tuple[tuple[str, str], ...]]]


def prometheus_text(**gauges: float) -> str:
    return text_of(telemetry.counters, **gauges)


def text_of(counts: Counts, **gauges: float) -> str:
    lines, previous = [], None
    for (name, labels), value in sorted(counts.copy().items()):
        if name != previous:
            lines.append(f"# TYPE a2a_receipts_{name}_total counter")
        shown = ",".join(f'{label}="{text}"' for label, text in labels)
        lines.append(f"a2a_receipts_{name}_total{f'{{{shown}}}' if shown else ''} {value}")
        previous = name
    for name, level in gauges.items():
        lines += [f"# TYPE a2a_receipts_{name} gauge", f"a2a_receipts_{name} {level}"]
    return "".join(line + "\n" for line in lines)
