"""Which did:webvh logs are believed, and what they say of a time. Nothing here uses a network."""

import json
from datetime import UTC, datetime, timedelta

import pytest
from a2a_receipts.resolvers.webvh import WebvhResolver
from did_webvh.askar import AskarSigningKey
from did_webvh.core.multi_key import MultiKey
from multiformats import multibase
from support import shared
from support.command_line import run
from support.did_logs import START, Log, approvals, new_key, witnessed_by

from a2a_receipts import Limits
from a2a_receipts.base.errors import Unresolvable

DAY = 86400
SCENARIOS = [
    *("basic-create", "basic-update", "key-rotation", "multi-update", "multiple-update-keys", "portable"),
    *("portable-move", "pre-rotation", "pre-rotation-consume", "services", "witness-threshold"),
]


async def read(log, witness=None, *, text=None, did=None, **limits):
    witness = witness if witness is None or isinstance(witness, str) else json.dumps(witness)
    resolver = WebvhResolver(limits=Limits(**limits))
    return await resolver.read_history(did or log.did, log.text if text is None else text, witness)


def published(scenario, author):
    folder = shared(f"data/didwebvh/{scenario}/{author}")
    did = json.loads((folder / "did.jsonl").read_text().splitlines()[-1])["state"]["id"]
    return folder, ["resolve", did, "--log", folder / "did.jsonl", "--json"]


@pytest.mark.parametrize("author", ["python", "ts"])
@pytest.mark.parametrize("scenario", SCENARIOS)
def test_the_test_suites_logs_resolve_to_its_results(scenario, author):
    folder, command = published(scenario, author)
    results = sorted(folder.glob("resolutionResult*.json"))
    assert results
    for path in results:
        expected = json.loads(path.read_text())
        version = expected["didDocumentMetadata"]
        at = [] if path.name == "resolutionResult.json" else ["--at", version["versionTime"]]
        done = run(*command, *at)
        (report,) = done.lines
        assert (done.code, report["version_id"]) == (0, version["versionId"])
        assert [key["id"] for key in report["keys"]] == [m["id"] for m in expected["didDocument"]["verificationMethod"]]


@pytest.mark.parametrize("author", ["python", "ts"])
def test_a_deactivated_did_resolves_only_at_an_earlier_time(author):
    _, command = published("deactivate", author)
    codes = [run(*command, "--at", day).code for day in ("1999-12-31", "2000-01-01", "2000-01-02")]
    assert codes == [3, 0, 3]
    done = run(*command)
    assert (done.code, done.lines[0]["keys"], done.lines[0]["deactivated"]) == (3, [], True)


@pytest.mark.parametrize("author", ["python", "ts"])
def test_one_witness_cannot_approve_the_dismissal_of_the_other(author):
    """The suite's two implementations differ here. By the specification a new list holds only after its entry."""
    done = run(*published("witness-update", author)[1])
    assert (done.code, done.lines[0]["error"]) == (3, "entry 2 of the log has 1 of the 2 witnesses it needs")


async def test_a_version_holds_from_its_time_until_the_next():
    history, start = await read(Log().add({"a": 1}).add(deactivated=True)), START.timestamp()
    first, second, _ = history.versions
    times = (-1, 0, DAY - 1, DAY, 2 * DAY - 1, 2 * DAY)
    assert [history.at(start + each) for each in times] == [None, first, first, second, second, None]


@pytest.mark.parametrize("host", ["x.com", "1password.example", "localhost%3A8443", "agent.example:a:b"])
async def test_any_host_that_a_did_web_may_have(host):
    assert (await read(Log(host))).did.endswith(host)


def moved(log, **members):
    return log.add({"id": log.did.replace("agent", "other"), "alsoKnownAs": [log.did]} | members)


def with_hash_of_next_key(log, key):
    return log.add(nextKeyHashes=[log.last.generate_next_key_hash(key.multikey)])


def skipping_next_hashes():
    log, key = Log(), new_key()
    return with_hash_of_next_key(log, key).add(key=key, updateKeys=[key.multikey])


def outside_the_commitment():
    log, key = Log(), new_key()
    return with_hash_of_next_key(log, new_key()).add(key=key, updateKeys=[key.multikey], nextKeyHashes=[])


def signed_twice():
    log = Log().add({"a": [0] * 10_000})
    log.last.sign(log.key)
    return log


BROKEN = {
    "Update key not found": [
        lambda: Log().add(key=new_key()),
        lambda: Log().add(key=(key := new_key()), updateKeys=[key.multikey]),
        lambda: Log().add(updateKeys=[new_key().multikey]).add(),
    ],
    "follows the DID's deactivation": [lambda: Log().add(deactivated=True).add(deactivated=False)],
    "proofPurpose": [lambda: Log().add(purpose="authentication")],
    "cryptosuite": [lambda: Log(key=AskarSigningKey.generate("p256"))],
    "in the future": [lambda: Log().add(time=datetime.now(UTC) + timedelta(minutes=10))],
    "versionTime is not written": [lambda: Log().add(time="2021-01-01T00:00:00+01:00")],
    "method is not": [lambda: Log(method="did:webvh:0.5"), lambda: Log().add(method="did:webvh:0.5")],
    "not portable": [lambda: moved(Log()), lambda: moved(Log(portable=True).add(portable=False))],
    "alsoKnownAs": [lambda: moved(Log(portable=True), alsoKnownAs=[])],
    "with the log's SCID": [
        lambda: moved(Log(portable=True), id=Log().did),
        lambda: moved(Log(portable=True), id="did:web:agent.example"),
    ],
    "lacks nextKeyHashes": [skipping_next_hashes],
    "not found in previous": [outside_the_commitment],
    "different did:key": [lambda: Log(witness=witnessed_by(2, *[new_key()] * 2)), lambda: Log(witness=witnessed_by(0))],
    "more than 16": [lambda: Log().add(updateKeys=[new_key().multikey] * 17)],
    "more than 20000 JSON values": [lambda: Log().add({"a": [0] * 20_000}), signed_twice],
    "not a SHA-256 multihash": [lambda: Log().add(nextKeyHashes=["z" * 100_000])],
}


@pytest.mark.parametrize(("why", "make"), [(why, make) for why, makers in BROKEN.items() for make in makers])
async def test_a_signed_log_that_breaks_a_rule(why, make):
    with pytest.raises(Unresolvable, match=why):
        await read(make())


async def test_an_update_key_that_anyone_can_sign_for():
    """Under the neutral point as a key, a fixed signature fits every message unless the check is strict."""
    neutral = (1).to_bytes(32, "little")
    weak = MultiKey.from_public_key("ed25519-pub", neutral)
    log = Log().add(updateKeys=[weak]).add()
    log.last.proofs[0]["verificationMethod"] = f"did:key:{weak}#{weak}"
    log.last.proofs[0]["proofValue"] = multibase.encode(neutral + bytes(32), "base58btc")
    with pytest.raises(Unresolvable, match="entry 3"):
        await read(log)


async def test_only_the_last_name_of_a_moved_did_counts():
    before = (log := Log(portable=True)).did
    history = await read(moved(log))
    assert history.at(START.timestamp()) is None and history.at(START.timestamp() + DAY)
    with pytest.raises(Unresolvable, match=f"moved to {log.did}"):
        await read(log, did=before)
    with pytest.raises(Unresolvable, match="another DID"):
        await read(log, did=Log("other.example").did)


def changes(value):
    """The value with one part replaced or left out."""
    yield from (other for other in (None, True, 7, "x", [], [7], {}, {"x": 1}) if other != value)
    if isinstance(value, str):
        yield value[:-1] + ("2" if value[-1] != "2" else "3")
    elif isinstance(value, dict):
        for name, member in value.items():
            yield {other: value[other] for other in value if other != name}
            yield from (value | {name: changed} for changed in changes(member))
    elif isinstance(value, list):
        for place, item in enumerate(value):
            yield from ([*value[:place], changed, *value[place + 1 :]] for changed in changes(item))


async def test_no_part_of_any_entry_can_be_changed():
    log = Log().add({"a": ["b"]}, ttl=60)
    entries = [json.loads(line) for line in log.text.splitlines()]
    damaged = [[changed, entries[1]] for changed in changes(entries[0])]
    damaged += [[entries[0], changed] for changed in changes(entries[1])]
    assert len(damaged) > 300
    for each in [*damaged, entries[::-1], entries[1:], [*entries, entries[1]]]:
        with pytest.raises(Unresolvable, match=r"entry \d of the log"):
            await read(log, text="\n".join(map(json.dumps, each)))


@pytest.mark.parametrize(
    ("damage", "why"),
    [
        (lambda text: " \n", "is empty"),
        (lambda text: text[:-40], "entry 2 of the log is unreadable"),
        (lambda text: text.replace('"state": {', '"state": {"id": "x", ', 1), "duplicate member"),
        (lambda text: text.replace('"a": 1', '"a": "\\ud800"'), "entry 2 of the log is refused"),
        (lambda text: text + "[" * 100_000, "nested deeper"),
        (lambda text: text + "{}\n" * 999, "more than 1000 entries"),
        (lambda text: text + "1" * (512 * 1024 + 1), "entry 3 of the log is larger"),
    ],
)
async def test_damaged_text(damage, why):
    log = Log().add({"a": 1})
    with pytest.raises(Unresolvable, match=why):
        await read(log, text=damage(log.text))


async def test_did_log_bytes_at_its_default():
    log = Log()
    assert await read(log, text=log.text.rjust(3 * 2**20))
    with pytest.raises(Unresolvable, match="larger than 3145728 bytes"):
        await read(log, text=log.text.rjust(3 * 2**20 + 1))


async def test_a_bom_crlf_blank_lines_and_indentation():
    log = Log().add({"note": "a\u2028b"})
    lines = [json.dumps(state.history_line(), ensure_ascii=False) for state in log.states]
    history = await read(log, text="\ufeff\r\n  " + "\r\n\r\n\t".join(lines))
    assert history.versions == (await read(log)).versions


async def test_the_entry_that_first_names_witnesses_needs_them():
    log = Log().add(witness=witnessed_by(1, witness := new_key()))
    with pytest.raises(Unresolvable, match="there is no did-witness"):
        await read(log)
    with pytest.raises(Unresolvable, match="entry 2 of the log has 0 of the 1"):
        await read(log, [approvals(log.states[0].version_id, witness)])
    assert (await read(log, [approvals(log.last.version_id, witness)])).witness


async def test_only_good_proofs_by_different_witnesses_for_this_log_count():
    one, two = new_key(), new_key()
    log = Log(witness=witnessed_by(2, one, two)).add().add(witness={})
    last = log.last.version_id
    elsewhere = approvals(Log().add().add().last.version_id, two)
    for more in (
        approvals(last, one),
        approvals(last, new_key()),
        approvals(last, two, purpose="authentication"),
        approvals(log.states[1].version_id, two),
        elsewhere,
        elsewhere | {"versionId": last},
        *changes(approvals(last, two)),
    ):
        with pytest.raises(Unresolvable, match="has 1 of the 2"):
            await read(log, [approvals(last, one), more])
    assert await read(log.add(), [approvals(last, one, two), elsewhere, 7])


@pytest.mark.parametrize(
    ("text", "why"),
    [("[", "unreadable"), ("{}", "not a JSON array"), (" " * 2**19, "larger"), (str([0] * 20_000), "JSON values")],
    ids=["cut", "object", "bytes", "values"],
)
async def test_a_damaged_witness_file(text, why):
    with pytest.raises(Unresolvable, match=why):
        await read(Log(witness=witnessed_by(1, new_key())), text)


def test_wrong_usage_and_unreadable_files(tmp_path):
    log, path = Log(), tmp_path / "did.jsonl"
    for content, arguments, why in (
        (None, [log.did], "No such file"),
        (b"\xff", [log.did], "not UTF-8"),
        (b" " * (3 * 2**20 + 1), [log.did], "larger than"),
        (log.text.encode(), [log.did, "--at", "yesterday"], "--at takes a time"),
        (log.text.encode(), [log.did, "--allow-host", "localhost"], "nothing else is consulted"),
        (log.text.encode(), ["did:web:agent.example"], "need a did:webvh"),
    ):
        if content:
            path.write_bytes(content)
        done = run("resolve", *arguments, "--log", path)
        assert done.code == 2 and why in done.err


def test_a_pinned_folder_may_not_hold_two_versions_or_a_damaged_log(tmp_path):
    log = Log(witness=witnessed_by(1, witness := new_key()))
    older = log.text
    (tmp_path / "did.jsonl").write_text(log.add().text)
    (tmp_path / "did-witness.json").write_text(json.dumps([approvals(s.version_id, witness) for s in log.states]))
    (tmp_path / "receipts.jsonl").write_text("not a log")
    command = ["resolve", log.did, "--did-documents", tmp_path, "--json"]
    assert run(*command).lines[0]["version_id"] == log.last.version_id
    for text, why in ((older, "two different"), (older[:-9], "old.did.jsonl: entry 1")):
        (tmp_path / "old.did.jsonl").write_text(text)
        done = run(*command)
        assert done.code == 2 and why in done.err
