import json

import pytest
from support.command_line import issue, run
from support.ledgers import Log, outcome_receipt
from support.saved_files import SavedFiles, as_stream, events_in, text

from a2a_receipts import Identity


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    return SavedFiles(tmp_path_factory.mktemp("saved"))


@pytest.fixture
def verify(saved):
    return lambda data, *more: run("verify", "--did-documents", saved.documents_file, *more, stdin=data)


@pytest.fixture
def put(saved, tmp_path):
    def put(name):
        (path := tmp_path / name).write_bytes(saved[name])
        return path

    return put


@pytest.mark.parametrize("flags", [(), ("--json", "--tree")])
def test_every_file_gets_its_exit_code_and_its_words(saved, verify, tmp_path, flags):
    wrong = {}
    for name, case in saved.cases.items():
        (tmp_path / "request").write_bytes(case.request or b"")
        done = verify(case.data, *flags, *(["--request", tmp_path / "request"] if case.request else []))
        if flags:
            is_right = all(line["accepted"] for line in done.lines) == (case.code == 0)
            is_right &= any(line["result"] is None and bool(line["error"]) for line in done.lines) >= (case.code == 2)
        else:
            is_invalid = case.code == 1 and "without artifacts" not in name  # that list only lacks something
            is_right = ("INVALID" in done.out) == is_invalid and case.says in done.out + done.err
        if done.code != case.code or not is_right:
            wrong[name] = done
    assert not wrong, "\n".join(f"{name}: {done}" for name, done in wrong.items())


def test_a_stream_cut_anywhere_is_cut_short(saved, verify):
    stream = saved["1.0-rest stream hello"].rstrip()
    second = stream.index(b"\ndata:")
    for cut in (*range(second - 5, second + 12), *range(20, len(stream), 97), len(stream) - 1):
        (line,) = verify(stream[:cut], "--json").lines
        assert line["reason"] == "NO_RECEIPT" and "cut short" in line["detail"], cut


def test_a_stream_says_which_request_is_open_until_one_is_given(saved, verify, tmp_path):
    (tmp_path / "request").write_bytes(saved.requests[name := "0.3-rest stream hello"])
    assert "which request" in verify(saved[name]).out
    assert "which request" not in verify(saved[name], "--request", tmp_path / "request").out


def test_a_byte_order_mark_hides_no_chunk_from_other_readers(saved, verify):
    first, *rest = events_in(saved["1.0-rest stream hello"])
    assert verify(as_stream([first]) + b"\xef\xbb\xbf" + as_stream(rest)).code == 1


def test_a_later_turn_needs_more_and_does_not_read_as_tampering(saved, verify):
    out = verify(saved["1.0-rest later turn alone"]).out
    assert "more is needed" in out and "refused" not in out and "MISMATCH" not in out


def test_a_file_without_a_verdict_hides_no_other(verify, put):
    done = verify(b"", put("CSV"), put("receipt edited"), put("receipt"))
    assert done.code == 1 and "3 checked: 1 VALID, accepted; 1 INVALID; 1 no verdict" in done.out
    assert verify(b"", put("receipt"), put("CSV")).code == 2


def test_a_feed_is_named_once_and_its_receipts_pass(saved, verify):
    assert verify(saved["feed"]).out.count("feed") == 1
    assert verify(text([json.loads(line)["receipt"] for line in saved["feed"].splitlines()])).code == 0


@pytest.mark.parametrize("name", ["in a fence", "with a comment", "with a trailing comma", "cut short"])
def test_a_slip_gets_one_message(saved, verify, name):
    assert verify(saved[f"receipt {name}"], "--json").reasons == ["MALFORMED"]


@pytest.mark.parametrize(
    ("option", "name", "says"),
    [
        ("--did-documents", "checkpoint", "goes with --checkpoint"),
        ("--did-documents", "receipt", "a receipt"),
        ("--did-documents", "XLSX", "spreadsheet"),
        ("--checkpoint", "DID document", "goes with --did-documents"),
        ("--checkpoint", "official stream", "event stream"),
        ("--checkpoint", "receipt with a comment", "a comment (line 2"),
        ("--request", "1.0-rest reply", "a task or a reply"),
        ("--request", "empty", "empty"),
    ],
)
def test_the_wrong_file_after_an_option_is_told_where_it_belongs(saved, verify, put, option, name, says):
    done = verify(saved["receipt"], "--json", option, put(name))
    (line,) = done.lines
    assert (done.code, line["result"], line["accepted"]) == (2, None, False)
    assert says in line["error"] and says in done.err


def test_an_unusable_file_is_not_sent_to_where_it_already_is(saved, verify, tmp_path):
    (path := tmp_path / "request").write_bytes(saved.cases["receipt, with GetTask as its request"].request)
    assert verify(saved["receipt"], "--request", path).err.endswith("it sends no message\n")


def test_a_document_from_before_a_rotation_may_be_out_of_date(identity, tmp_path):
    (tmp_path / "old.json").write_bytes(text(identity.document))
    assert run("keys", "rotate", "--dir", tmp_path / "identity").code == 0
    receipt = text(issue(Identity.load(tmp_path / "identity")))
    done = run("verify", "--did-documents", tmp_path / "old.json", stdin=receipt)
    assert done.code == 1 and "may be out of date" in done.out


def test_a_did_key_beside_other_documents_gets_a_hint(verify, tmp_path):
    receipt = text(issue(Identity.create(tmp_path / "key", "did:key")))
    done = verify(receipt)
    assert done.code == 3 and "A did:key is its own document" in done.out
    assert run("verify", stdin=receipt).code == 0


@pytest.fixture
def log(identity, tmp_path):
    """With a held checkpoint that the bundle has no proof from."""
    log = Log(str(tmp_path / "ledger.db"), identity, tmp_path)
    log.add(*"abc")
    log.held = log.save("held.json", "checkpoint")
    log.add("d")
    log.bundle = log.save("bundle.json", "bundle", "d")
    return log


def test_a_bundle_without_the_proof_says_what_to_ask_for(log):
    for keys in (log.documents, []):
        done = run("verify", log.bundle, "--checkpoint", log.held, *keys)
        assert done.code == 1 and "more is needed" in done.out and "ledger bundle --from" in done.out
        assert "INVALID" not in done.out and "refused" not in done.out


def test_a_missing_proof_excuses_no_fault(log):
    log.add("e")
    later = log.save("later.json", "checkpoint")
    log.add("f")
    proven = json.loads(log.save("proven.json", "bundle", "d", "--from", later).read_text())
    wrong_proof = proven | {"consistency": [proven["consistency"][0] | {"path": ["0" * 64]}]}
    for bundle in (wrong_proof, proven | {"task_id": "a"}):
        done = run("verify", "--checkpoint", log.held, "--checkpoint", later, *log.documents, stdin=text(bundle))
        assert done.code == 1 and "INVALID" in done.out and "more is needed" not in done.out


def test_a_checkpoint_of_another_log_is_the_wrong_file(log, identity, tmp_path):
    other = Log(str(tmp_path / "other.db"), identity, tmp_path)
    other.add("x")
    done = run("verify", log.bundle, "--checkpoint", other.save("other.json", "checkpoint"), *log.documents)
    assert done.code == 2 and "another log" in done.out and "INVALID" not in done.out


def test_a_bundle_is_held_to_the_request_and_its_answer_is_not_called_unchecked(saved, verify, tmp_path):
    task_id = json.loads(saved["1.0-rest reply"])["task"]["id"]
    ledger = ["--ledger", saved.folder / "ledger.db", "--identity", saved.folder / "identity"]
    bundle, bare = (run("ledger", "bundle", task_id, *ledger, *more).out for more in ([], ["--no-content"]))
    assert "| hello" in verify(bundle).out and "any task" not in verify(bundle).out
    assert "any task" in verify(bare).out
    for name, code in (("1.0-rest reply", 0), ("1.0-rest stream hello", 4)):
        (tmp_path / "request").write_bytes(saved.requests[name])
        for each in (bundle, bare):
            done = verify(each, "--json", "--request", tmp_path / "request")
            assert done.code == code and {line["accepted"] for line in done.lines} == {code == 0}


def test_a_request_is_not_compared_with_the_receipts_that_the_task_cites(saved, verify, tmp_path):
    log, request = Log(str(tmp_path / "ledger.db"), saved.identity, saved.folder), tmp_path / "request"
    cited = outcome_receipt(saved.identity, "trip", *log.add("visa"))["claims"][1:]
    log.keep(issue(saved.identity, "trip", json.loads(saved["receipt"])["claims"] + cited))
    bundle = json.loads(log.run("bundle", "trip", "--identity", saved.folder / "identity").out)
    for words, task_id, code in ((b"Pay 100", "trip", 0), (b"Pay 900", "trip", 4), (b"Pay 900", "neither", 1)):
        request.write_bytes(saved.requests["1.0-jsonrpc reply"].replace(b"Pay 100", words))
        assert verify(text(bundle | {"task_id": task_id}), "--request", request).code == code
