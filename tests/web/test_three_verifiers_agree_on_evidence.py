"""`verify`, the JavaScript module and the standalone file give one verdict on an evidence file."""

import json
import os
import re
from collections import Counter, defaultdict
from contextlib import suppress
from copy import deepcopy
from random import Random

import pytest
from support import DID, ROOT, mutations
from support.command_line import issue, json_lines, run
from support.saved_calls import READS
from support.verifiers import by_javascript, by_standalone, refusals

from a2a_receipts import Identity
from a2a_receipts.base.errors import Malformed
from a2a_receipts.evidence.transcript import read_transcript
from a2a_receipts.format.receipt import CALLER_SLOT, REPLY_SLOT, SLOT
from a2a_receipts.runtime import fetching
from a2a_receipts.wire.asked import read_asked
from a2a_receipts.wire.digests import TaskView
from a2a_receipts.wire.events import read_event

ROUNDS = int(os.environ.get("MUTATIONS", 1000))
SEED = os.environ.get("SEED", "")
RESULTS = ["INVALID", "UNVERIFIABLE_KEY", "VALID"]  # the worst first
UNMUTATED = (SLOT, REPLY_SLOT, CALLER_SLOT, "did_documents", "acknowledgements")
# Each has its own words on keys, on the flags to give, and on what a receipt without its task leaves open.
OWN_WORDS = re.compile("revo|--|any task|DID documents|task's content|that takes|receipts that the")


@pytest.fixture(autouse=True)
def no_waiting_for_a_fetched_task_to_end(monkeypatch):
    monkeypatch.setattr(fetching, "_DELAYS", (0,))


def comparable(line):
    """`verify` writes for a terminal, so it escapes control characters. The order of members is nobody's word."""
    with suppress(ValueError):
        line = json.dumps(json.loads(line), sort_keys=True, ensure_ascii=False)
    return re.sub(r"\\+", "/", ascii(line))


def summary(parts, main):
    """What all three must agree on. `parts` are the verdicts that make up the whole."""
    result = min((each["result"] for each in parts), key=RESULTS.index)
    found = {"result": result, "accepted": all(each["accepted"] for each in parts)}
    if result == "VALID":
        found["refusals"] = {code for each in parts for code in refusals(each)} - {"BUNDLE_NOT_ACCEPTED"}
    if found["accepted"]:
        signatures = filter(None, [main["caller"], *main["acknowledgements"]])
        found["callers"] = [
            (each["accepted"] and each["issuer"], each["result"] == "VALID" and refusals(each)) for each in signatures
        ]
        found["left open"] = {note for each in parts for note in each["not_checked"] if not OWN_WORDS.search(note)}
        found["kind"] = main["kind"]
    return found | {name: main[name] and [*map(comparable, main[name].split("\n"))] for name in ("asked", "answer")}


def agreed(files, tmp_path, documents=None, *flags, **options):
    """The product's summaries, once the others have given the same."""
    if documents is not None:
        (tmp_path / "pinned.json").write_text(json.dumps(documents))
        flags, options = (*flags, "--did-documents", tmp_path / "pinned.json"), options | {"didDocuments": documents}
    lines, summaries, differences = defaultdict(list), [], []
    for line in run("verify", "--json", "--jobs", 1, *flags, stdin=json_lines(*files)).lines:
        lines[line["line"]].append(line)
    jobs = [{"kind": "bundle", "text": json.dumps(each), "options": options} for each in files]
    for job, scripted, parts in zip(jobs, by_javascript(jobs), lines.values(), strict=True):
        main = next((each for each in parts if "asked" in each), {"asked": None, "answer": None})
        summaries.append(due := summary(parts, main))
        for name, other in {"javascript": scripted, "standalone": by_standalone(job)}.items():
            if "url is not a plain one" in other["detail"]:
                assert not other["accepted"]
            elif (found := summary([other], other)) != due:
                causes = [(each["detail"], each["refusals"]) for each in (other, *parts)]
                differences.append(f"{name} {found}\nproduct {due}\n{causes}\n{job['text']}")
    assert not differences, f"{len(differences)} differ:\n" + "\n\n".join(differences[:4])
    return summaries


def params_of(file):
    return file["request"]["body"].get("params", file["request"]["body"])


def receipt_of(file):
    body = file["replies"][-1]["body"]
    body = body.get("result", body)
    return body.get("task", body)["metadata"][SLOT]


def test_on_every_kind_of_call(calls, tmp_path):
    first_versions = [
        {"version": 1} | {name: each[name] for name in ("format", "request", "replies")}
        for each in calls.files.values()
    ]
    found = agreed([*calls.files.values(), *first_versions], tmp_path, calls.documents)
    assert all(each["accepted"] and each["answer"] for each in found)
    assert sum(each["asked"] is None for each in found) == 2 * 4 * len(READS)
    assert {each["kind"] for each in found} == {"task", "message", "pause"}
    assert sum(each["callers"] == [(calls.caller.did, [])] * 2 for each in found) == 4
    forms = Counter(name for each in calls.files.values() for reply in each["replies"] for name in reply)
    assert forms["events"] > 20 and forms["fetched"] >= 4 and forms["status"] > len(calls.files)


def test_on_a_released_bundle(tmp_path):
    bundle, documents, held = (
        ROOT / f"tests/released/v1/{name}.json" for name in ("bundle", "documents", "checkpoint")
    )
    bundle, documents, options = (
        json.loads(bundle.read_text()),
        json.loads(documents.read_text()),
        [json.loads(held.read_text())],
    )
    assert agreed([bundle], tmp_path, documents)[0]["accepted"]
    assert agreed([bundle], tmp_path, documents, "--checkpoint", held, checkpoints=options)[0]["accepted"]


def test_a_file_vouches_for_its_keys_only_on_request_and_never_against_the_auditor(calls, tmp_path):
    files, believing = [calls.files["1.0-rest-hello-stream"]], {"trustBundleDocuments": True}
    real, flag = {DID: Identity.create(tmp_path / "real", DID).document}, "--trust-bundle-documents"
    assert agreed(files, tmp_path, None, "--resolver", "key")[0]["result"] == "UNVERIFIABLE_KEY"
    assert agreed(files, tmp_path, None, flag, **believing)[0]["accepted"]
    assert agreed(files, tmp_path, real, flag, **believing)[0]["result"] == "INVALID"


def test_the_policy_is_for_the_answer_and_a_caller_is_only_named(calls, tmp_path):
    files = [calls.files["1.0-rest-signed"]]
    for did, is_accepted in ((DID, True), (calls.caller.did, False)):
        (found,) = agreed(files, tmp_path, calls.documents, "--trust-issuer", did, trustedIssuers=[did])
        assert (found["accepted"], found.get("callers")) == (
            is_accepted,
            [(calls.caller.did, [])] * 2 if is_accepted else None,
        )


@pytest.mark.parametrize("more", [{}, {"timestamps": [{}]}, {"did_logs": {"did:webvh:a": {}}, "timestamps": []}])
def test_exactly_the_timestamps_and_logs_that_a_file_has_are_named_as_not_checked(calls, more):
    for options in ({"didDocuments": calls.documents}, {}):
        job = {"kind": "bundle", "text": json.dumps(calls.files["1.0-rest-hello-whole"] | more), "options": options}
        for verdict in (*by_javascript([job]), by_standalone(job)):
            named = [each for each in verdict["not_checked"] if "a2a-receipts verify FILE --as-of-timestamp" in each]
            due = [word for name, word in (("timestamps", "timestamps"), ("did_logs", "did:webvh")) if more.get(name)]
            assert all(word in note for word, note in zip(due, named, strict=True))


def test_a_callers_receipt_passes_as_no_other_kind(calls, tmp_path):
    file, other = calls.files["1.0-jsonrpc-signed"], calls.files["1.0-rest-signed"]
    signature, (acknowledgement,), answer = (
        params_of(file)["metadata"][CALLER_SLOT],
        file["acknowledgements"],
        receipt_of(file),
    )
    bare, unaccepted = {"format": file["format"], "version": 2}, []
    for each in (signature, acknowledgement):
        citing = issue(
            calls.identity,
            "t",
            [{"type": "a2a.upstream", "detail": each["issuer"], "evidence_sha256": each["content_id"]}],
        )
        unaccepted.append(bare | {"task_id": each["task_id"], "receipts": [each]})
        unaccepted.append(bare | {"task_id": "t", "receipts": [citing], "upstream": [each]})
        unaccepted.append(json.loads(json.dumps(file).replace(json.dumps(answer), json.dumps(each))))
    assert [
        each["result"] == "VALID" and not each["accepted"] for each in agreed(unaccepted, tmp_path, calls.documents)
    ] == [True] * 6

    again = issue(calls.caller, "request:again", signature["claims"])
    swapped = []
    for as_signature, as_acknowledgement in [
        (acknowledgement, signature),
        (answer, answer),
        (params_of(other)["metadata"][CALLER_SLOT], other["acknowledgements"][0]),
        (again, issue(calls.identity, answer["task_id"], acknowledgement["claims"])),
    ]:
        swapped.append(changed := deepcopy(file) | {"acknowledgements": [as_acknowledgement]})
        params_of(changed)["metadata"][CALLER_SLOT] = as_signature
    for each in agreed(swapped, tmp_path, calls.documents):
        assert each["accepted"] and [issuer for issuer, _ in each["callers"]] == [False, False]


def test_a_polled_answer_is_held_to_the_message_whatever_tenant_that_names(calls, tmp_path):
    file = deepcopy(calls.files["1.0-rest-polled"])
    params_of(file)["tenant"] = "acme"
    params_of(file)["message"]["parts"] = [{"text": "Pay 900"}]
    assert agreed([file], tmp_path, calls.documents)[0]["refusals"] == {"REQUEST_MISMATCH"}


def test_odd_members_and_ids_get_a_verdict(calls, tmp_path):
    renamed, padded, polled = (
        deepcopy(calls.files[f"1.0-rest-{name}"]) for name in (*["in_tokens-stream"] * 2, "polled")
    )
    params_of(renamed)["message"]["message_id"] = params_of(renamed)["message"].pop("messageId")
    padded["request"]["body"]["params"] = 1
    polled["replies"][0]["body"]["task"]["id"] = "\ud800"
    found = agreed([renamed, padded, polled], tmp_path, calls.documents)
    assert [(each["result"], each["accepted"]) for each in found] == [("VALID", True)] * 2 + [("INVALID", False)]


def test_a_later_turn_without_its_first_chunk_still_shows_all_that_was_signed(calls, tmp_path):
    file = deepcopy(calls.files["0.3-jsonrpc-resumed-stream"])
    assert "hel" in json.dumps(file["replies"][0]["events"].pop(0))
    assert agreed([file], tmp_path, calls.documents)[0]["answer"] == [*map(comparable, ["Shall I pay?", "hello"])]


def test_a_call_with_its_proofs_or_its_received_receipts(calls, tmp_path):
    file, other = calls.files["1.0-jsonrpc-signed"], calls.files["1.0-rest-hello-whole"]
    where = ["--ledger", calls.folder / "ledger.db", "--identity", calls.folder / "identity"]
    bundle = json.loads(run("ledger", "bundle", (receipt := receipt_of(file))["task_id"], *where).out)
    whole = [file | bundle, file | {"task_id": receipt["task_id"], "receipts": [receipt]}]
    strangers = [other | bundle, file | {"upstream": [receipt_of(other)]}, whole[1] | {"receipts": [receipt, receipt]}]
    random = Random(SEED)
    tampered = [mutations.of_structure(random, random.choice(whole), UNMUTATED[:4]) for _ in range(ROUNDS // 2)]
    found = agreed([*whole, *strangers, *tampered], tmp_path, calls.documents)
    assert [each["accepted"] for each in found[:5]] == [True, True, False, False, False]


def mutated_structure(random, file, calls):
    for _ in range(random.randint(1, 2)):
        file = mutations.of_structure(random, file, UNMUTATED, random.choice([mutations.VALUES, mutations.IN_TASKS]))
    return file


def mutated_request(random, file, calls):
    request = file["request"]
    if random.random() < 0.6:
        return file | {
            "request": mutations.of_structure(random, request, UNMUTATED, mutations.VALUES + mutations.IN_TASKS)
        }
    *start, last = request["url"].split("/")
    middle = random.choice(["v1", "V1", "acme", "", "a%2Fb", ";x", "tasks", "tasks/x", ".", "%76%31"])
    last = random.choice(
        [
            last,
            last,
            last.upper(),
            last + "/",
            last + ";x",
            last + "%0A",
            "message:send",
            "message:stream",
            "tasks/x:cancel",
        ]
    )
    url = "/".join([*start[: random.choice([3, 9])], *[middle] * random.randrange(2), last])
    return file | {"request": request | {"url": url, "a2a_version": random.choice([request["a2a_version"], "", "1.0"])}}


def shuffled(random, items, donors):
    items, place = list(items), random.randrange(len(items))
    way = random.randrange(4)
    taken = items.pop(place) if way < 2 else items[place] if way == 2 else random.choice(donors)
    return items if way == 0 else [*items[: (at := random.randint(0, len(items)))], taken, *items[at:]]


def mutated_order(random, file, calls):
    donor = random.choice([*calls.files.values()])["replies"]
    reply = file["replies"][0]
    if "events" in reply and random.random() < 0.8:
        return file | {"replies": [reply | {"events": shuffled(random, reply["events"], donor[0].get("events", [{}]))}]}
    return file | {"replies": shuffled(random, file["replies"], donor)}


def mutated_framing(random, file, calls):
    *before, reply = file["replies"]
    kept = {name: each for name, each in reply.items() if name not in ("body", "events")}
    if "body" in reply:
        text = json.dumps(reply["body"]).replace('"status"', random.choice(['"status"', '"a": 1, "a": 1, "status"']))
    elif random.random() < 0.3:
        kept["content_type"], text = "application/x-ndjson", json_lines(*reply["events"])
    else:
        frames = [f"data: {json.dumps(each)}\n\n" for each in reply["events"]]
        extras = [
            ": hi\n",
            "event: ping\ndata: {}\n\n",
            "event: error\ndata: no\n\n",
            "event: x\n",
            "id: 1\n",
            "Data: 1\n",
        ]
        frames.insert(random.randint(0, len(frames)), random.choice(extras))
        text = random.choice(["", "\ufeff"]) + "".join(frames).replace("\n", random.choice(["\n", "\r\n", "\r"]))
    if random.random() < 0.4:
        text = mutations.of_text(random, text.encode()).decode(errors="replace")
    kept["status"] = random.choice([200] * 5 + [201, 302, 500])
    kept["content_type"] += random.choice([""] * 5 + ["; charset=utf-8", "; charset=latin1", "; charset=utf-7"])
    return file | {"replies": [*before, kept | {"text": text}]}


def signed_as_shown(random, file, calls):
    """With the product's own digests for changed events, so that the others must find the very same ones."""
    for _ in range(random.randint(1, 3)):
        with suppress(LookupError, TypeError, ValueError, AttributeError):
            mutate = random.choice([mutated_order, mutated_structure])
            file = file | {
                "replies": [dict(each) for each in mutate(random, {"replies": file["replies"]}, calls)["replies"]]
            }
    file, rules = json.loads(json.dumps(file)), [{"type": "a2a.rules"}] * (random.random() < 0.8)
    with suppress(Malformed):
        request, _ = read_transcript(file)
        call, asked = request.read(), [read_asked(request.read_whole())] if request.read().sends else []
        for place, reply in enumerate(file["replies"]):
            stream = TaskView(100, call.task_id, begins=call.begins)
            for value in reply.get("events", [reply.get("body")]):
                stream.apply(
                    event := read_event(value, call.dialect, bare_task=place > 0 or not (call.sends or call.streams))
                )
                view = stream.closing or stream
                if view.outcome and not view.whole and call.task_id and "body" in reply.get("fetched", ()):
                    view.complete(read_event(reply["fetched"]["body"], call.dialect, bare_task=True))
                if view.ended or view.is_pause or "body" in reply:
                    further = view.further_digests([each.digest for each in asked], of_outcome=bool(view.outcome))
                    claims = [view.statement(), *(each.claim() for each in asked), *rules]
                    claims += [{"type": kind, "evidence_sha256": each} for kind, each in further.items()]
                    event.body["metadata"] = {
                        SLOT if view.outcome else REPLY_SLOT: issue(calls.identity, view.task_id, claims)
                    }
    return file


def mutated_claims(random, file, calls):
    """One receipt, with a change that its own issuer signed."""
    text, found, ahead = json.dumps(file), [], [file]
    for value in ahead:
        ahead += value.values() if type(value) is dict else value if type(value) is list else []
        found += [value] if type(value) is dict and "content_id" in value else []
    old = random.choice(found)
    claims = [each for each in mutations.of_structure(random, old["claims"]) if type(each) is dict]
    signer = calls.identity if (old["issuer"] == DID) == (random.random() < 0.9) else calls.caller
    return json.loads(text.replace(json.dumps(old), json.dumps(issue(signer, old["task_id"], claims))))


@pytest.mark.parametrize(
    "mutate", [mutated_structure, mutated_request, mutated_order, mutated_framing, signed_as_shown, mutated_claims]
)
def test_on_seeded_mutations(calls, tmp_path, mutate):
    random = Random(mutate.__name__ + SEED)
    originals = random.choices([*calls.files.values()], k=ROUNDS)
    found = agreed([mutate(random, each, calls) for each in originals], tmp_path, calls.documents)
    assert min(Counter(each["accepted"] for each in found)[way] for way in (True, False)) > ROUNDS / 50
    if mutate not in (signed_as_shown, mutated_claims):  # whatever is still accepted shows what the genuine file does
        genuine = dict(
            zip(map(id, calls.files.values()), agreed([*calls.files.values()], tmp_path, calls.documents), strict=True)
        )
        for original, each in zip(originals, found, strict=True):
            shown = [(one["asked"], one["answer"]) for one in (each, genuine[id(original)])]
            assert not each["accepted"] or shown[0] == shown[1]
