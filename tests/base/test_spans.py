import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import StatusCode

from a2a_receipts.base import telemetry


def test_a_span_records_a_failure_and_its_type_but_not_its_message(monkeypatch):
    provider, spans = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(spans))
    monkeypatch.setattr("opentelemetry.trace._TRACER_PROVIDER", provider)
    monkeypatch.setattr(telemetry, "_tracer", lambda: provider.get_tracer("a2a_receipts"))
    with telemetry.span("sign"):
        pass
    with pytest.raises(KeyError), telemetry.span("sign", task_id="t"):
        raise KeyError("a user's words")
    fine, failed = spans.get_finished_spans()
    assert (fine.status.status_code, failed.status.status_code) == (StatusCode.UNSET, StatusCode.ERROR)
    assert dict(failed.attributes) == {"task_id": "t", "error.type": "KeyError"}
    assert "words" not in failed.to_json()
