"""The one table of counters, against the code that counts and the manual that explains."""

import ast
import re

from prometheus_client.parser import text_string_to_metric_families
from support import PAGES, ROOT

from a2a_receipts import Verdict
from a2a_receipts.base import telemetry
from a2a_receipts.format.results import Reason
from a2a_receipts.metrics import COUNTERS, GAUGES, text_of
from a2a_receipts.verify.verdict import RefusalCode, report

SERIES = {(name, tuple(labels.items())) for name, series in COUNTERS.items() for labels in series}


def values_of(name):
    return {value for labels in COUNTERS[name] for value in labels.values()}


def texts_in(node):
    return {each.value for each in ast.walk(node) if isinstance(each, ast.Constant) and isinstance(each.value, str)}


def test_every_series_is_there_before_anything_happened(monkeypatch):
    monkeypatch.setattr("a2a_receipts.base.telemetry.gauges", {})
    families = list(text_string_to_metric_families(text_of({("receipts_issued", ()): 2}, open_exchanges=0)))
    samples = [each for family in families for each in family.samples]
    assert len(families) == len(COUNTERS) + 1 and len(samples) == len(SERIES) + 1
    assert [(each.name, each.value) for each in samples if each.value] == [("a2a_receipts_receipts_issued_total", 2)]


def test_the_table_has_what_the_code_counts():
    counted = {"workers_ended"}  # the supervisor adds it to the workers' sum
    for path in (ROOT / "a2a_receipts").rglob("*.py"):
        if "telemetry.count(" not in (source := path.read_text()):
            continue
        for call in ast.walk(ast.parse(source)):
            if isinstance(call, ast.Call) and ast.unparse(call.func) == "telemetry.count":
                for name in texts_in(call.args[0]):
                    counted.add(name)
                    assert {tuple(labels) for labels in COUNTERS[name]} == {tuple(each.arg for each in call.keywords)}
                    assert {text for each in call.keywords for text in texts_in(each)} <= values_of(name)
    assert counted == COUNTERS.keys()


def test_every_verdict_has_its_series(monkeypatch):
    monkeypatch.setattr(telemetry, "counters", type(telemetry.counters)())
    for where in ("request", "push", "reply", "signature", "acknowledgement"):
        for verdict in (Verdict(reason, "") for reason in Reason):
            for each in (verdict, *(verdict.refused(code, "") for code in RefusalCode)):
                report(each, where)
    assert telemetry.counters.keys() == {each for each in SERIES if each[0] == "verdicts"}


def test_every_metric_is_explained_to_prometheus():
    families = list(text_string_to_metric_families(text_of({}, **dict.fromkeys(GAUGES, 0))))
    assert len(families) == len(COUNTERS) + len(GAUGES) and all(each.documentation for each in families)


def test_the_gates_codes_and_kinds_are_in_the_manual():
    manual = "".join(page.read_text() for page in PAGES)
    names = values_of("alerts") | values_of("gate_decisions")
    assert {name for name in names if f"`{name}`" not in manual} == set()


def test_the_table_has_the_gates_codes_and_kinds():
    from a2a_receipts.seal.alerts import alert_store as kinds
    from a2a_receipts.seal.gate.checks import INTEGRITY, TERMS, TOGETHER

    source = "".join(path.read_text() for path in (ROOT / "a2a_receipts/seal").rglob("*.py"))
    assert {*re.findall(r'Blocked\(\s*"(\w+)"', source), *INTEGRITY, *TERMS, *TOGETHER} <= values_of("gate_decisions")
    assert values_of("alerts") == {kinds.REFUSED, kinds.DECOY, kinds.CONCERN, kinds.DARK, kinds.BACK, kinds.UNKNOWN_RUN}
