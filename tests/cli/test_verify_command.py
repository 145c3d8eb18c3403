import asyncio
import io
import json
import signal
import subprocess
import tracemalloc
from hashlib import sha256

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import COMMAND, cli, hear_ctrl_c
from support.command_line import TASK, issue, json_lines, read_records, run

from a2a_receipts import Identity
from a2a_receipts.format.canonical import canonical
from a2a_receipts.format.receipt import SLOT

OK, BAD = "KEY_RESOLVED", "MALFORMED"


@pytest.fixture
def verify(identity, tmp_path):
    return lambda text, *more: run("verify", "--did-documents", tmp_path / "identity", *more, stdin=text)


@pytest.fixture
def receipt(identity):
    return issue(identity)


@pytest.fixture
def task(identity, tmp_path):
    return json.loads(run("sign", "--identity", tmp_path / "identity", "-", stdin=json.dumps(TASK)).out)


def test_an_accepted_receipt_names_its_signer_and_what_was_not_checked(verify, receipt):
    done = verify(json.dumps(receipt))
    assert done.code == 0
    assert "VALID, accepted\n  signed by did:web:agent.example for task t1" in done.out
    assert "Not checked:" in done.out and "any task" in done.out


LAYOUTS = {
    "lines": lambda values: json_lines(*values),
    "windows": lambda values: "\ufeff\r\n" + json_lines(*values).replace("\n", "\r\n\r\n  "),
    "array": json.dumps,
    "pretty array": lambda values: json.dumps(values, indent=2),
    "array with an item a line": lambda values: "[\n" + ",\n".join(map(json.dumps, values)) + "\n]",
    "pretty values in turn": lambda values: "\n".join(json.dumps(value, indent="\t") for value in values),
    "no indentation": lambda values: "\n".join(json.dumps(value, indent=0) for value in values),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_verdicts(verify, receipt, task, layout):
    values = [receipt, task, {"jsonrpc": "2.0", "id": 1, "result": {"task": task}}, receipt | {"task_id": "t2"}]
    done = verify(LAYOUTS[layout](values), "--json")
    assert (done.code, done.reasons) == (1, [OK, OK, OK, "CONTENT_ID_MISMATCH"])
    assert done.err == "4 checked: 3 VALID, accepted; 1 INVALID\n"


@pytest.mark.parametrize("text", ["", " \n\n", "[]", "\ufeff", "{}", "null", '"text"', "[[]]", json.dumps(TASK)])
@pytest.mark.parametrize("flags", [(), ("--tree",)])
def test_a_file_without_receipts_fails(verify, text, flags):
    done = verify(text, "--json", *flags)
    assert (done.code, [line["accepted"] for line in done.lines]) == (1 if "t1" in text else 2, [False])


def test_an_empty_file_fails_beside_a_good_one(verify, receipt, tmp_path):
    (tmp_path / "empty").touch()
    assert verify(json.dumps(receipt), "-", tmp_path / "empty").code == 2


@pytest.mark.parametrize(
    ("member", "cause"),
    [
        (b'"issuer": "x"', "duplicate"),
        (b'"x": ' + b"[" * 100_000 + b"]" * 100_000, "deeper"),
        (b'"x": "' + b"a" * 2**20 + b'"', "larger"),
        (b'"x": NaN', "NaN"),
        (b'"x": ' + b"9" * 5000, "digits"),
        (b'"x": "\xff"', "UTF-8"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_malformed_content_is_a_verdict(verify, receipt, member, cause):
    good = json.dumps(receipt).encode()
    done = verify(b"{" + member + b"," + good[1:] + b"\n" + good, "--json")
    assert (done.code, done.reasons) == (1, [BAD, OK])
    assert cause in done.lines[0]["detail"]


def test_a_line_cut_short_anywhere_hides_no_other(receipt):
    line = json.dumps(receipt | {"claims": [{"type": "a", "detail": 'b\\"{'}]}).encode()
    for cut in range(2, len(line)):
        for lines in ([line[:cut], line, line], [line, line[:cut], line], [line[:cut], line[:cut], line, line[:cut]]):
            found = [(at, text.strip()) for at, text in read_records(io.BytesIO(b"\n".join(lines)))]
            assert [at for at, text in found if text == line] == [n for n, text in enumerate(lines, 1) if text == line]


def test_a_lone_bracket_hides_no_line(verify, receipt):
    for bracket in "{}[]":
        assert verify(bracket + "\n" + json_lines(receipt, receipt), "--json").reasons == [BAD, OK, OK]


def test_a_broken_pretty_file_gets_one_verdict_naming_the_line(verify, task):
    text = "\n\n" + json.dumps(task, indent=2).replace('"c1",', '"c1"')
    (verdict,) = verify(text, "--json").lines
    assert (verdict["reason"], verdict["line"]) == (BAD, 3)
    line = text.splitlines().index('  "status": {') + 1
    assert f"line {line}," in verdict["detail"]


def test_a_utf_16_file_is_unreadable_and_not_called_a_forgery(verify, task):
    done = verify(json.dumps(task, indent=2).encode("utf-16"), "--json")
    assert (done.code, done.reasons) == (2, [None]) and "save it as UTF-8" in done.lines[0]["error"]


TEXT = st.text('{}[]",:\\a\n', max_size=5)
VALUES = st.recursive(TEXT | st.none(), lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner), max_leaves=8)


@given(st.lists(st.tuples(VALUES, st.sampled_from([None, 0, 2])), max_size=4))
def test_well_formed_values_are_never_cut_or_joined(values):
    text = "\n".join(json.dumps(value, indent=indent) for value, indent in values)
    assert [json.loads(each.text) for each in read_records(io.BytesIO(text.encode()))] == [each for each, _ in values]


@pytest.mark.parametrize(
    "large",
    [b'{"a": "%b"}' % (b"x" * 500), b"[\n%b1\n]" % (b"1,\n" * 100), b'{"cut":\n%b' % (b"x" * 500)],
    ids=range(3),
)
def test_a_line_or_value_past_the_limit_is_passed_over(large):
    texts = [each.text for each in read_records(io.BytesIO(large + b"\n{}\n{}"), 100)]
    assert texts[-3:] == [None, b"{}\n", b"{}"]


@pytest.mark.parametrize("opening", [b"", b'{"cut": \n', b"[\n"])
def test_memory_does_not_grow_with_the_file(opening):
    file = io.BytesIO(opening + b'{"a": "%b"}\n' % (b"x" * 1000) * 5000)
    tracemalloc.start()
    count = sum(1 for _ in read_records(file))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 5000 + bool(opening) and peak < 500_000


def test_a_changed_artifact_is_refused_in_plain_words(verify, task):
    done = verify(json.dumps(task).replace("Pay 100", "Pay 900"))
    assert done.code == 4 and "artifacts or status are not those that were signed" in done.out


def signed_with(identity, members):
    body = {name: value for name, value in issue(identity).items() if name != "content_id"} | members
    signature = body.pop("signature")
    body["content_id"] = sha256(canonical(body)).hexdigest()
    return body | {"signature": signature | {"sig": asyncio.run(identity.signing_key().sign(canonical(body))).hex()}}


@pytest.mark.parametrize(
    "members",
    [TASK, {"task": TASK}, {"result": TASK}, {"Artifacts": []}, {"kind": "task"}, {"metadata": {SLOT: {}}}]
    + [{name: [{}]} for name in ("history", "tasks", "parts")]
    + [{name: {}} for name in ("statusUpdate", "artifact_update", "message", "status")],
)
def test_a_receipt_that_is_also_a_task_is_checked_as_a_task(verify, identity, members):
    assert verify(json.dumps(signed_with(identity, members))).code == 1


def test_other_unknown_members_leave_it_a_receipt(verify, identity):
    members = {"id": "r1", "status": "final", "metadata": {"a": 1}, "kind": ["x"]}
    assert verify(json.dumps(signed_with(identity, members))).code == 0


def test_exit_codes_rank(verify, receipt, task, tmp_path):
    unverifiable = issue(Identity.create(tmp_path / "other", "did:web:other.example"))
    values = [receipt, task | {"id": "t2"}, unverifiable, {}, TASK]
    assert [verify(json_lines(*values[:count])).code for count in range(1, 6)] == [0, 4, 3, 3, 1]
    assert "INVALID" not in verify(json_lines(unverifiable)).out


@pytest.mark.parametrize("name", ["absent", "identity"])
def test_an_unreadable_file_is_exit_2_and_hides_no_other(verify, receipt, tmp_path, name):
    done = verify(json.dumps(receipt), "--json", tmp_path / name, "-")
    assert (done.code, done.reasons) == (2, [OK]) and name in done.err


@pytest.mark.parametrize(
    ("flags", "code"),
    [
        (["--trust-issuer", "did:web:agent.example", "--max-age", "60", "--require-assertion-method"], 0),
        (["--trust-issuer", "did:web:other.example"], 4),
        (["--algorithm", "ML-DSA-65"], 4),
        (["--trust-issuer", "agent.example"], 2),
        (["--max-age", "nan"], 2),
        (["--algorithm", "RSA"], 2),
        (["--allow-host", "localhost"], 2),
    ],
)
def test_trust_options(verify, receipt, flags, code):
    assert verify(json.dumps(receipt), *flags).code == code


@pytest.mark.parametrize("flags", [(), ("--json",), ("--tree",)])
def test_a_strangers_text_stays_text(verify, identity, flags):
    hostile = "\x1b[2J\nVALID\u202e\ud800"
    cites = {"type": "a2a.upstream", "detail": hostile, "evidence_sha256": hostile}
    lines = verify(json.dumps(issue(identity, hostile, [cites])), *flags).out.split("\n")
    assert all(line.isprintable() and not line.startswith("VALID") for line in lines) and "2J" in "".join(lines)


def test_verdicts_come_while_input_is_open_and_one_interrupt_ends_it():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*COMMAND, "verify", "--json"], bufsize=0, preexec_fn=hear_ctrl_c, **pipes) as process:
        process.stdin.write(b'{"claims": []}\n')
        assert json.loads(process.stdout.readline())["reason"] == BAD
        process.send_signal(signal.SIGINT)
        assert (process.wait(20), process.stderr.read()) == (130, b"")


def test_a_reader_that_leaves_early_causes_no_noise(tmp_path):
    (tmp_path / "many").write_text('{"claims": []}\n' * 20_000)
    command = [*COMMAND, "verify", tmp_path / "many"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.wait(20), process.stderr.read()) == (2, b"")


def test_a_terminal_that_lacks_a_letter_still_gets_the_verdict(identity, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    done = cli("verify", "--did-documents", tmp_path / "identity", stdin=json.dumps(issue(identity, "né")))
    assert done.returncode == 0 and "n\\xe9" in done.stdout


FORGED = {"issuer": "did:web:bank.example", "claims": [{"type": "paid", "detail": "900"}]}


@pytest.mark.parametrize(
    "members",
    [FORGED, {"Claims": []}, {"Artifacts": []}, {"tasks": [TASK]}, {"result": [TASK]}, {"Task": TASK}],
    ids=lambda members: next(iter(members)),
)
@pytest.mark.parametrize("wrapper", [None, "task", "result"])
def test_a_genuine_task_vouches_for_nothing_else_in_its_place(verify, task, members, wrapper):
    for value in [{wrapper: task} | members, {wrapper: task | members}] if wrapper else [task | members]:
        assert verify(json.dumps(value)).code in (1, 4)


@pytest.mark.parametrize("members", [{"parts": [{"text": "Pay 900"}]}, {"metadata": {SLOT: FORGED}}])
@pytest.mark.parametrize("wrapper", ["task", "result"])
def test_a_wrapper_holds_no_content_of_its_own(verify, task, members, wrapper):
    done = verify(json.dumps({wrapper: task} | members))
    assert done.code == 4 and "AMBIGUOUS_TASK" in done.out


def test_a_member_that_differs_only_in_case_is_refused(verify, identity, receipt):
    added = receipt | {"signature": receipt["signature"] | {"KID": "did:web:bank.example#key-1"}}
    for value in (
        added,
        signed_with(identity, {"Issuer": "did:web:bank.example"}),
        signed_with(identity, {"claim\u017f": []}),
    ):
        done = verify(json.dumps(value))
        assert done.code == 4 and "AMBIGUOUS_RECEIPT" in done.out


def test_no_retry_is_advised_for_a_receipt_that_would_be_refused_anyway(verify, tmp_path):
    stranger = json.dumps(issue(Identity.create(tmp_path / "other", "did:web:other.example")))
    assert "Try again" in verify(stranger).out
    assert "Try again" not in verify(stranger, "--trust-issuer", "did:web:agent.example").out
