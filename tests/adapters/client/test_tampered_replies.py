"""What an intermediary does to a call or its reply is caught by both clients."""

import gzip
import json

import pytest
from support.intermediary import SLOT, parse, unwrap

from a2a_receipts import Identity, Verifier
from a2a_receipts.signing.identity import sign_receipt


def edit_text(reply):
    reply.parts[-1]["text"] = "forged"


def strip(reply):
    del reply.last["metadata"][SLOT]


def as_released(edit=lambda reply: None):
    """Also leaves a pause unsigned, as the first release does."""
    return lambda reply: (edit(reply), reply.last.pop("metadata"))


def add_content(reply):
    reply.parts[0]["data"] = {"pay": "me"}


def edit_receipt(reply):
    reply.last["metadata"][SLOT]["issued_at"] = "2020-01-01T00:00:00Z"


def duplicate_member(reply):
    reply.raw = reply.encode().replace(b'"text": "b"', b'"text": "forged", "text": "b"')


async def test_edits(caller, between, operation, refused):
    for edit, code in [
        (strip, "NO_RECEIPT"),
        (edit_text, "OUTCOME_MISMATCH"),
        (edit_receipt, "CONTENT_ID_MISMATCH"),
        (add_content, "MALFORMED"),
        (duplicate_member, "MALFORMED"),
    ]:
        between.tamper(edit)
        await refused(caller, caller.send("a-b", operation), code)


async def test_a_forged_status_message(caller, between, operation, refused):
    said = {"content" if caller.dialect == "0.3-rest" else "parts": [{"text": "forged"}]}
    between.tamper(lambda reply: reply.last["status"].update(message=said))
    await refused(caller, caller.send("a", operation), "OUTCOME_MISMATCH")


async def test_receipts_swapped_between_tasks_with_equal_content(caller, between, operation, refused):
    first, second = [await caller.send("same", operation) for _ in range(2)]
    between.tamper(lambda reply: reply.last.update(metadata=first[-1]["metadata"]))
    await refused(caller, caller.send("same", operation), "TASK_MISMATCH")
    for task, other in ((first, second), (second, first)):
        between.tamper(lambda reply, other=other: reply.last.update(metadata=other[-1]["metadata"]))
        await refused(caller, caller.call("get", id=task[0]["id"]), "TASK_MISMATCH")


async def test_a_replayed_reply(caller, between, operation, refused):
    await caller.send("same", operation)
    old = bytes(caller.received)
    between.tamper(lambda reply: setattr(reply, "raw", old))
    await refused(caller, caller.send("same", operation), "REQUEST_MISMATCH")
    await caller.call("get", id=await caller.begin("same"))
    old = bytes(caller.received)
    other = await caller.begin("same")
    between.tamper(lambda reply: setattr(reply, "raw", old))
    await refused(caller, caller.call("get", id=other), "MALFORMED")


async def test_an_edited_request(caller, between, operation, refused):
    between.edit_request = lambda body: body.replace(b"alice", b"mallory")
    await refused(caller, caller.send("pay alice", operation), "REQUEST_MISMATCH")


async def test_an_edited_first_turn_is_caught_at_the_end_of_the_second(caller, between, operation, refused):
    between.edit_request = lambda body: body.replace(b"alice", b"mallory")
    between.tamper(as_released())
    task_id = await caller.begin("alice pause", operation)
    await refused(caller, caller.send("yes", operation, taskId=task_id), "REQUEST_MISMATCH")


async def test_polling_is_held_to_the_message_that_began_the_task(caller, between, refused):
    between.edit_request = lambda body: body.replace(b"alice", b"mallory")
    task_id = await caller.begin("pay alice", wait=False)
    await refused(caller, caller.poll(task_id, "completed"), "REQUEST_MISMATCH")


async def test_polling_cannot_be_led_to_an_old_task(caller, between, refused):
    old = await caller.begin("old")
    between.tamper(lambda reply: reply.last.update(id=old))
    assert await caller.begin("new", wait=False) == old
    await refused(caller, caller.poll(old, "completed"), "REQUEST_MISMATCH")


@pytest.mark.parametrize("dialect", ["1.0-rest", "0.3-rest"])
async def test_polling_cannot_be_led_off_the_checked_route(caller, between, refused):
    for task_id in ("a/b", "..", "old?", "old#", "%6fld", "old:cancel", "old:subscribe", "o\tld"):
        between.tamper(lambda reply, task_id=task_id: reply.last.update(id=task_id))
        await refused(caller, caller.send("new", wait=False), "MALFORMED")


DROPS = {"first": [0], "middle": [1], "last": [2], "an artifact": [3, 4], "all": [0, 1, 2, 3, 4]}


async def test_dropped_chunks(caller, between, refused):
    for places in DROPS.values():
        for opening in (True, False):

            def drop(reply, places=places, opening=opening):
                reply.drop(*(reply.chunks[place] for place in places), *([] if opening else reply.events[:1]))

            between.tamper(drop)
            await refused(caller, caller.send("a-b-c d-e", "stream"), "OUTCOME_MISMATCH")


async def test_chunks_dropped_or_edited_on_a_second_turn(caller, between, operation, refused):
    drops = [lambda reply, places=places: reply.drop(*(reply.chunks[at] for at in places)) for places in DROPS.values()]
    for edit in (edit_text, *drops):
        task_id = await caller.begin("earlier pause", operation)
        between.tamper(edit)
        await refused(caller, caller.send("a-b-c d-e", "stream", taskId=task_id), "OUTCOME_MISMATCH")


async def test_an_artifact_dropped_after_a_pause_that_we_polled_for(caller, between, refused):
    task_id = await caller.begin("earlier pause", wait=False)
    await caller.poll(task_id, "input")
    between.tamper(lambda reply: reply.drop(reply.chunks[0]))
    await refused(caller, caller.send("a b", "stream", taskId=task_id), "OUTCOME_MISMATCH")


def set_state(caller, reply, state):
    spelled = "TASK_STATE_" + state.upper().replace("-", "_")
    reply.last["status"]["state"] = state if caller.dialect == "0.3-jsonrpc" else spelled


async def test_an_artifact_dropped_after_a_pause_of_the_other_kind(caller, between, operation, refused):
    between.tamper(as_released(lambda reply: set_state(caller, reply, "auth-required")))
    task_id = await caller.begin("earlier pause", operation)
    between.tamper(lambda reply: reply.drop(reply.chunks[0]))
    await refused(caller, caller.send("a b", "stream", taskId=task_id), "OUTCOME_MISMATCH")


async def test_a_turn_that_someone_else_took_is_told(caller, connect, operation):
    task_id = await caller.begin("a pause")
    await connect(caller.dialect).send("b pause", taskId=task_id)
    await caller.send("c", operation, taskId=task_id)
    (verdict,) = caller.verdicts
    assert verdict.accepted and "the task's other messages, which this client did not send" in verdict.not_checked


async def test_a_forged_answer_to_a_blocking_call_cannot_pass_as_unfinished(caller, between, refused):
    def unfinish(reply):
        edit_text(reply)
        strip(reply)
        set_state(caller, reply, "working")

    def drop_the_state(reply):
        unfinish(reply)
        del reply.last["status"]

    def answer_in_the_status(reply):
        unfinish(reply)
        said = reply.last.pop("artifacts")[0]["parts"]
        reply.last["status"]["message"] = {"content" if caller.dialect == "0.3-rest" else "parts": said}

    for edit in (unfinish, drop_the_state, answer_in_the_status):
        between.tamper(edit)
        await refused(caller, caller.send("a"), "NO_RECEIPT")
    # An agent that never blocks, and only names the task to poll.
    between.tamper(lambda reply: (unfinish(reply), reply.last.pop("artifacts")))
    await caller.poll(await caller.begin("a"), "completed")
    assert caller.verdicts[-1].accepted


async def test_a_card_cannot_pass_as_an_error(connect, between, refused):
    caller, path = connect(verify_cards=True), "/.well-known/agent-card.json"
    elsewhere = {"url": "https://elsewhere.example", "protocolBinding": "JSONRPC"}

    def answer(status, body):
        between.tamper(lambda reply: vars(reply).update(status=status, events=[body]))
        return caller.fetch("GET", path)

    for status in (200, 404):
        for card in (elsewhere, {"supportedInterfaces": [elsewhere]}, {"supported_interfaces": [elsewhere]}):
            await refused(caller, answer(status, card | {"error": {}}), "NO_RECEIPT")
    assert b"gone" in await answer(404, {"error": {"message": "gone"}})


async def test_a_chunk_edited_on_the_first_turn(caller, between, refused):
    between.tamper(as_released(edit_text))
    task_id = await caller.begin("earlier pause", "stream")
    await refused(caller, caller.send("a", "stream", taskId=task_id), "OUTCOME_MISMATCH")


async def test_a_fetched_task_forged_to_fit_an_edited_chunk(caller, between, refused):
    task_id = await caller.begin("earlier pause")
    between.tamper(edit_text, edit_text)
    await refused(caller, caller.send("a", "stream", taskId=task_id), "OUTCOME_MISMATCH")


async def test_streams_that_were_added_to_reordered_or_cut(caller, between, refused):
    def swap(reply):
        reply.events[-2], reply.events[-3] = reply.events[-3], reply.events[-2]

    def hide_as_error(reply):
        reply.raw = b"event: error\n" + reply.encode()

    for edit, code in [
        (lambda reply: reply.events.append(reply.chunks[-1]), "MALFORMED"),
        (lambda reply: reply.events.insert(-1, reply.chunks[-1]), "OUTCOME_MISMATCH"),
        (swap, "OUTCOME_MISMATCH"),
        (hide_as_error, "MALFORMED"),
        (lambda reply: reply.events.pop(), "NO_RECEIPT"),
        (lambda reply: reply.events.clear(), "NO_RECEIPT"),
        (lambda reply: setattr(reply, "raw", reply.encode()[:-40]), "MALFORMED"),
    ]:
        between.tamper(edit)
        await refused(caller, caller.send("a-b-c", "stream"), code)


async def test_one_event_in_place_of_the_reply(caller, between, operation, refused):
    await caller.send("a", "stream")
    opening, _, chunk, _ = parse(bytes(caller.received))
    for event, code in [(chunk, "MALFORMED"), *([(opening, "NO_RECEIPT")] if operation == "stream" else [])]:

        def replace(reply, event=event):
            reply.events, reply.streams, reply.headers["Content-Type"] = [event], False, "application/json"

        between.tamper(replace)
        await refused(caller, caller.send("a", operation), code)


async def test_a_task_turned_into_a_message(caller, connect, between, operation, refused):
    lenient = connect(caller.dialect, allow_messages=True)
    await lenient.send("chat", operation)
    message = bytes(lenient.received)
    between.tamper(lambda reply: setattr(reply, "raw", message))
    await refused(caller, caller.send("a", operation), "REQUEST_MISMATCH")
    if operation == "stream":
        between.tamper(lambda reply: reply.events.__setitem__(-1, parse(message)[0]))
        await refused(lenient, lenient.send("a", operation), "NO_RECEIPT")


async def test_another_issuer_with_a_valid_did(connect, between, signer, operation, refused, tmp_path):
    other = Identity.create(tmp_path / "other", "did:web:other.example")
    verifier = Verifier(did_documents={each.did: each.document for each in (signer, other)})
    caller, unpinned = connect(verifier=verifier), connect(verifier=verifier, issuer=None)
    params = caller.message("a")
    last = (await caller.call(operation, **params))[-1]
    genuine, receipt = parse(bytes(caller.received)), last["metadata"][SLOT]
    forged = await sign_receipt(other, receipt["subject_card"], receipt["task_id"], receipt["claims"])
    unwrap(genuine[-1])[1]["metadata"][SLOT] = forged

    def name_the_other(card):
        card.last["capabilities"]["extensions"][0]["params"]["issuer"] = other.did

    for client in (caller, unpinned):
        between.tamper(name_the_other, lambda reply: setattr(reply, "events", genuine))
        assert other.did.encode() in await client.fetch("GET", "/.well-known/agent-card.json")
        verdict = await refused(client, client.call(operation, **params), "UNEXPECTED_ISSUER")
        assert (verdict.result, len(verdict.refusals)) == ("VALID", 1)


@pytest.mark.parametrize("enforce", [True, False])
async def test_redirects(connect, between, agent, refused, enforce):
    caller = connect(enforce=enforce)
    elsewhere = [agent + "/rpc", agent + "/rpc/", "/elsewhere", "/rpc//", "/rpc/?other", "//rpc/"]
    for status, location in [*((307, each) for each in elsewhere), *((code, "/rpc/") for code in (301, 302, 303))]:

        def redirect(reply, status=status, location=location):
            reply.status, reply.headers["Location"], reply.raw = status, location, b""

        between.tamper(redirect)
        between.requests.clear()
        await refused(caller, caller.send("a"), "NO_RECEIPT")
        assert len(between.requests) == 1


def with_head(status=200, encode=None, **headers):
    def edit(reply):
        edit_text(reply)
        reply.status = status
        reply.raw = encode(reply.encode()) if encode else None
        for name, value in headers.items():
            name = name.replace("_", "-")
            reply.headers[name] = reply.headers[name] + value if value.startswith(";") else value

    return edit


async def test_a_changed_head_hides_no_edit(connect, between, operation, refused):
    caller = connect()
    other_type = "application/json" if operation == "stream" else "text/event-stream"
    for edit, code in [
        *((with_head(status), "OUTCOME_MISMATCH") for status in (202, 300, 404, 500)),
        *(
            (with_head(status, Content_Type=name), "MALFORMED" if operation == "stream" else "OUTCOME_MISMATCH")
            for status in (200, 500)
            for name in (other_type, "text/html")
        ),
        (with_head(encode=gzip.compress, Content_Encoding="gzip"), "OUTCOME_MISMATCH"),
        (with_head(500, lambda body: gzip.compress(gzip.compress(body)), Content_Encoding="gzip, gzip"), "MALFORMED"),
        *(
            (
                with_head(status, lambda body, name=name: body.decode().encode(name), Content_Type=f"; charset={name}"),
                "MALFORMED",
            )
            for status in (200, 500)
            for name in ("utf-16", "cp037")
        ),
    ]:
        between.tamper(edit)
        await refused(caller, caller.send("a", operation), code)


async def test_a_charset_under_which_genuine_bytes_read_differently(connect, between, operation, refused):
    caller = connect()
    for charset, text in (("latin-1", "wörld"), ("utf-7", "+AGE")):
        between.tamper(
            lambda reply, name=charset: reply.headers.update(
                {"Content-Type": f"{reply.headers['Content-Type'].partition(';')[0]}; charset={name}"}
            )
        )
        await refused(caller, caller.send(text, operation), "MALFORMED")


@pytest.mark.parametrize("dialect", ["1.0-jsonrpc", "1.0-rest"])
async def test_list_entries(caller, between, refused):
    context = (await caller.send("a"))[0]["contextId"]
    await caller.send("b", contextId=context)

    def edit_one(reply):
        reply.last["tasks"][1]["artifacts"][0]["parts"][0]["text"] = "forged"

    def swap(reply):
        first, second = reply.last["tasks"]
        first["metadata"], second["metadata"] = second["metadata"], first["metadata"]

    def strip_all(reply):
        for task in reply.last["tasks"]:
            del task["artifacts"], task["metadata"]

    def invent(reply):
        reply.last["tasks"][0]["artifacts"] = [{"artifactId": "a", "parts": [{"text": "forged"}]}]

    for edit, asked, code in [
        (edit_one, True, "OUTCOME_MISMATCH"),
        (swap, True, "TASK_MISMATCH"),
        (strip_all, True, "OUTCOME_MISMATCH"),
        (invent, False, "NO_RECEIPT"),
    ]:
        between.tamper(edit)
        await refused(caller, caller.call("list", contextId=context, includeArtifacts=asked), code)


async def test_a_route_that_any_api_may_have_is_checked_once_it_shows_a_task(connect, between, refused):
    task_id, caller = await connect("0.3-rest").begin("a"), connect("0.3-rest")
    for edit, code in [
        (strip, "NO_RECEIPT"),
        (lambda reply: reply.last.update(status="done"), "MALFORMED"),
        (lambda reply: setattr(reply, "raw", b'{"task": %b}' % reply.encode()), "OUTCOME_MISMATCH"),
        (lambda reply: setattr(reply, "raw", b"[%b]" % reply.encode()), "MALFORMED"),
    ]:
        between.tamper(edit)
        await refused(caller, caller.call("get", id=task_id), code)


async def test_a_call_is_checked_however_its_body_is_given(connect, between, library, refused, tmp_path):
    caller = connect()
    request = caller.request("send", caller.message("a"))
    body = b" \n" + json.dumps(request.pop("json")).encode()

    async def pieces():
        for at in range(0, len(body), 2):
            yield body[at : at + 2]

    (tmp_path / "call").write_bytes(body)
    with (tmp_path / "call").open("rb") as file:
        for given in (body, body.decode(), pieces(), *([file] if library == "aiohttp" else [])):
            between.tamper(edit_text)
            await refused(caller, caller.fetch(body=given, **request), "OUTCOME_MISMATCH")


async def test_a_call_that_cannot_be_checked_is_not_sent(connect, between, refused):
    caller = connect()
    request = caller.request("send", caller.message("a"))
    await refused(caller, caller.fetch(**request | {"json": [request["json"]]}), "MALFORMED")
    request["json"]["params"]["message"]["parts"][0]["url"] = "https://files.example"
    await refused(caller, caller.fetch(**request), "MALFORMED")
    assert between.requests == []


async def test_without_enforcement_there_is_one_verdict_and_every_byte(connect, between, operation):
    caller, sent = connect(enforce=False), []
    trailing = [lambda reply: reply.events.append(reply.chunks[0]), lambda reply: reply.events.pop()]
    for edit in (strip, edit_text, add_content, duplicate_member, *(trailing if operation == "stream" else [])):
        between.tamper(lambda reply, edit=edit: (edit(reply), sent.append(reply.encode())))
        caller.verdicts.clear()
        await caller.send("a-b", operation)
        assert [each.accepted for each in caller.verdicts] == [False]
        assert caller.received == sent[-1]
