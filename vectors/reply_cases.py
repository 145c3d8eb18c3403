"""What the second rules bind: history, labels, exact integers, supplements, messages, pauses and unusual forms."""

import json

from . import kit
from .binding_cases import SLOT, TEXT
from .kit import ABSENT, GOOD, digest

REPLY_SLOT, MISMATCH = f"{SLOT}/reply", "OUTCOME_MISMATCH"
RULES = {"type": "a2a.rules", "detail": "2"}
ARTIFACT = {"artifactId": "a-1", "parts": [TEXT]}
PLAIN = {"artifactId": "a-1", "name": "", "description": "", "integers": ""}
LABELS = {"name": "Quote", "description": "For May"}
WRAPPED = {"form": "wrapped"}


def claim(kind, detail, evidence):
    return {"type": f"a2a.{kind}", "detail": detail, "evidence_sha256": evidence}


def message(name, text, role="ROLE_AGENT"):
    return {"messageId": name, "role": role, "parts": [{"text": text}]}


def item(said):
    return {"messageId": said["messageId"], "sha256": digest(said["parts"]), "integers": ""}


def request(asked):
    return digest({"messageId": asked["messageId"], "parts": asked["parts"]})


def messages(*items, unlisted=()):
    facts = {"contextId": "c-1", "said": digest(items), "unlisted": sorted(map(request, unlisted))}
    return claim("messages", "as shown", digest(facts))


def details(*artifacts, integers=""):
    facts = {"artifacts": artifacts, "contextId": "c-1", "statusIntegers": integers}
    return claim("details", "as shown", digest(facts))


def outcome(parts=(TEXT,), status_parts=()):
    artifacts = [{"artifactId": "a-1", "sha256": digest(parts)}]
    facts = {"artifacts": artifacts, "contextId": "c-1", "state": "completed", "statusParts": status_parts}
    return claim("outcome", "completed", digest(facts))


ASKED, OTHER = message("m-1", "A quote, please", "ROLE_USER"), message("m-4", "And for June", "ROLE_USER")
FIRST, SECOND = message("m-2", "Looking"), message("m-3", "Which day?")
REQUEST = claim("request", "message", request(ASKED))
HISTORY, SAID = [ASKED, FIRST, SECOND], messages(item(FIRST), item(SECOND))


def receipt(*claims, **members):
    return kit.receipt(claims=[RULES, REQUEST, *claims], **members)


def task(*claims, result=None, **members):
    usual = {"id": "t-1", "contextId": "c-1", "status": {"state": "TASK_STATE_COMPLETED"}, "artifacts": [ARTIFACT]}
    return kit.edited(usual | {"metadata": {SLOT: receipt(result or outcome(), *claims)}}, **members)


def case(name, what, subject, *refusals, kind="task", dialect="1.0-jsonrpc", outcome=GOOD):
    return kit.case(name, what, outcome, subject, refusals=refusals, member="task", dialect=dialect, kind=kind)


def histories():
    for name, what, history, *refusals in [
        ("genuine", "The history as it was signed.", HISTORY),
        ("absent", "A task that is read again may show no messages.", ABSENT),
        ("only-the-caller", "Nor need it show more than the listed requests.", [ASKED]),
        ("caller-moved", "The place of the caller's message is not bound.", [FIRST, SECOND, ASKED]),
        ("edited", "A message was edited.", [ASKED, message("m-2", "Pay"), SECOND], MISMATCH),
        ("added", "A message was added.", [*HISTORY, message("m-9", "Pay")], MISMATCH),
        ("dropped", "One message is missing.", [ASKED, SECOND], MISMATCH),
        ("reordered", "The agent's messages changed places.", [ASKED, SECOND, FIRST], MISMATCH),
        ("caller-edited", "The caller's message was edited.", [ASKED | {"parts": [TEXT]}, FIRST, SECOND], MISMATCH),
        ("caller-as-agent", "A role was flipped.", [ASKED | {"role": "ROLE_AGENT"}, FIRST, SECOND], MISMATCH),
        ("role-by-number", "Protobuf reads 1 as the caller.", [ASKED, FIRST | {"role": 1}, SECOND], MISMATCH),
        ("agent-as-caller", "A role was flipped.", [ASKED, FIRST | {"role": "ROLE_USER"}, SECOND], MISMATCH),
    ]:
        yield case(f"history-{name}", what, task(SAID, history=history), *refusals)
    yield case("history-invented", "The receipt binds no messages.", task(history=HISTORY), MISMATCH)
    unlisted = task(messages(unlisted=[OTHER]), history=[ASKED, OTHER])
    yield case("history-unlisted", "A caller's message without a request claim.", unlisted)
    odd = ["note", None, [1], FIRST | {"parts": [TEXT | {"url": "x"}]}, ASKED | {"Role": "ROLE_AGENT"}]
    signed = messages(*({"verbatim": each} for each in odd))
    yield case("history-odd", "What has no normal form is bound as it stands.", task(signed, history=odd))
    yield case("history-odd-edited", "One of those was edited.", task(signed, history=["Pay", *odd[1:]]), MISMATCH)
    yield case("history-no-list", "It counts as a list of one.", task(messages(item(FIRST)), history=FIRST))
    yield case(
        "history-in-another-case", "Some readers ignore case.", task(History=[]), kind=None, outcome=kit.MALFORMED
    )
    status = {"state": "TASK_STATE_COMPLETED", "message": SECOND}
    ending = task(messages(item(FIRST)), result=outcome(status_parts=SECOND["parts"]), status=status, history=HISTORY)
    yield case("history-ends-with-status", "The status message has no second item.", ending)
    old = [ASKED | {"role": "user"}, FIRST | {"role": "agent"}, SECOND | {"role": "agent"}]
    legacy = task(SAID, kind="task", status={"state": "completed"}, history=old)
    yield case("history-0.3-jsonrpc", "The same receipt fits.", legacy, dialect="0.3-jsonrpc")
    old = [kit.edited(each, parts=ABSENT, content=each["parts"]) for each in HISTORY]
    yield case("history-0.3-rest", "The same receipt fits.", task(SAID, history=old), dialect="0.3-rest")


def labels():
    for name, what, shown, *refusals in [
        ("genuine", "An artifact's name and description.", LABELS),
        ("renamed", "The name was edited.", LABELS | {"name": "Invoice"}, MISMATCH),
        ("described", "The description was edited.", LABELS | {"description": "Paid"}, MISMATCH),
        ("dropped", "Both are gone.", {}, MISMATCH),
    ]:
        yield case(f"labels-{name}", what, task(details(PLAIN | LABELS), artifacts=[ARTIFACT | shown]), *refusals)
    yield case("labels-added", "The receipt binds none.", task(artifacts=[ARTIFACT | LABELS]), MISMATCH)
    yield case("labels-empty", "Null and empty are absent.", task(artifacts=[ARTIFACT | dict.fromkeys(LABELS)]))
    odd = {"name": 0, "description": {"en": "For May"}}
    yield case("labels-odd", "Other values stand as they are.", task(details(PLAIN | odd), artifacts=[ARTIFACT | odd]))


def integers():
    def parts(number, small=-(2**64) - 1):
        return [TEXT, {"data": {"z": small, "b": [7, number], "a": 1e300}}]

    rounded, exact = parts(2.0**53, -(2.0**64)), digest([[1, 1, "9007199254740993"], [1, 2, "-18446744073709551617"]])
    for name, what, number, *refusals in [
        ("exact", "Integers that no double holds.", 2**53 + 1),
        ("rounded", "9007199254740993 became 9007199254740992.", 2**53, MISMATCH),
    ]:
        artifacts = [ARTIFACT | {"parts": parts(number)}]
        subject = task(details(PLAIN | {"integers": exact}), result=outcome(rounded), artifacts=artifacts)
        yield case(f"large-integer-{name}", what, json.dumps(subject), *refusals)
        status = {"state": "TASK_STATE_COMPLETED", "message": {"parts": parts(number)}}
        subject = task(details(integers=exact), result=outcome(status_parts=rounded), status=status)
        yield case(f"large-integer-in-status-{name}", what, json.dumps(subject), *refusals)
    raised = task(result=outcome(rounded), artifacts=[ARTIFACT | {"parts": parts(2**53 + 1, -(2**64))}])
    yield case("large-integer-raised", "9007199254740992 became 9007199254740993.", json.dumps(raised), MISMATCH)


def supplements():
    own = receipt(outcome(), SAID)
    cites, last = claim("supplements", "completed", own["content_id"]), messages(item(SECOND))
    genuine = receipt(cites, last)
    stranger = receipt(cites, last, key=kit.STRANGER, kid=f"{kit.OTHER_DID}#k1", issuer=kit.OTHER_DID)
    documents = kit.documents(kit.method())
    method = kit.method(id="#k1", controller=kit.OTHER_DID, publicKeyHex=kit.STRANGER.public.hex())
    documents[kit.OTHER_DID] = {"id": kit.OTHER_DID, "verificationMethod": [method]}
    for name, what, beside, history, *refusals in [
        ("genuine", "Only the last message is shown, under a supplement.", genuine, [SECOND]),
        ("not-needed", "The task's own receipt fits, so the other is not read.", "junk", HISTORY),
        ("other-view", "It is for other messages.", genuine, [FIRST], MISMATCH),
        ("forged", "Its key is not the issuer's.", receipt(cites, last, key=kit.STRANGER), [SECOND], MISMATCH),
        ("of-a-stranger", "It is sound, but another issuer's.", stranger, [SECOND], MISMATCH),
        ("for-another", "It cites another.", receipt(cites | {"evidence_sha256": "0" * 64}, last), [SECOND], MISMATCH),
    ]:
        subject = task(history=history, metadata={SLOT: own, REPLY_SLOT: beside})
        yield case(f"supplement-{name}", what, subject, *refusals) | {"did_documents": documents}
    named = {SLOT: own, REPLY_SLOT: receipt(cites, details(PLAIN | LABELS))}
    yield case("supplement-labels", "It binds other labels.", task(artifacts=[ARTIFACT | LABELS], metadata=named))
    alone = task(history=[SECOND], metadata={REPLY_SLOT: genuine})
    yield case("supplement-alone", "The task's own receipt is gone.", alone, MISMATCH)


def message_replies():
    def reply(*claims, **members):
        said = claim("message", "message", digest({"contextId": "c-1", "taskId": "", "message": item(FIRST)}))
        metadata = {REPLY_SLOT: receipt(said, *claims, task_id="message:" + "0" * 32)}
        return kit.edited(FIRST | {"contextId": "c-1", "metadata": metadata}, **members)

    old, wrapped = {"dialect": "0.3-jsonrpc"}, {"jsonrpc": "2.0", "id": 1, "result": {"message": reply()}}
    rest = {"msg": reply(parts=ABSENT, content=FIRST["parts"])}
    for name, what, subject, more, *refusals in [
        ("1.0-jsonrpc", "A reply that is only a Message.", wrapped, {}),
        ("0.3-jsonrpc", "The same receipt fits.", reply(kind="message", role="agent"), old),
        ("0.3-rest", "The same receipt fits.", rest, {"dialect": "0.3-rest"}),
        ("edited", "Its text was edited.", {"message": reply(parts=[TEXT])}, {}, MISMATCH),
        ("other-context", "contextId was edited.", {"message": reply(contextId="c-2")}, {}, MISMATCH),
        ("given-a-task", "taskId was added.", {"message": reply(taskId="t-1")}, {}, MISMATCH),
        ("task-receipt", "It has a task's receipt.", {"message": reply(metadata=task()["metadata"])}, {}, MISMATCH),
        ("bare", "The agent sent no wrapper.", reply(messages({"form": "bare"}), kind="message"), {}),
        ("unwrapped", "Someone took the wrapper off.", reply(kind="message"), {}, MISMATCH),
        ("rewrapped", "A message has exactly its form.", {"message": reply(messages({"form": "bare"}))}, {}, MISMATCH),
    ]:
        yield case(f"message-{name}", what, subject, *refusals, kind="message", **more)
    unsigned = {"message": reply(metadata=ABSENT)}
    yield case("message-stripped", "No receipt.", unsigned, kind=None, outcome=("INVALID", "NO_RECEIPT"))


def unfinished():
    def signed(kind, state, status_item):
        artifacts = [PLAIN | {"sha256": digest([TEXT]), "append": False}]
        facts = {"artifacts": artifacts, "contextId": "c-1", "previous": "", "state": state, "status": status_item}
        return {REPLY_SLOT: receipt(claim(kind, state, digest(facts)), messages(item(FIRST)))}

    waiting = {"state": "TASK_STATE_INPUT_REQUIRED", "message": SECOND}
    paused = task(status=waiting, history=HISTORY, metadata=signed("pause", "input-required", item(SECOND)))
    working = {"state": "TASK_STATE_WORKING"}
    running = task(status=working, history=[FIRST], metadata=signed("progress", "working", None))
    odd = working | {"message": "Looking"}
    verbatim = running | {"status": odd, "metadata": signed("progress", "working", {"verbatim": odd})}
    for kind, name, what, subject, *refusals in [
        ("pause", "genuine", "It fits, but is no outcome.", paused),
        ("pause", "edited", "The question was edited.", paused | {"status": waiting | {"message": FIRST}}, MISMATCH),
        ("pause", "without-history", "A pause shows exactly its messages.", paused | {"history": []}, MISMATCH),
        ("pause", "moved", "The receipt is another task's.", paused | {"id": "t-2"}, "TASK_MISMATCH"),
        ("progress", "genuine", "It fits, but is no outcome.", running),
        ("progress", "renamed", "Labels were added.", running | {"artifacts": [ARTIFACT | LABELS]}, MISMATCH),
        ("progress", "odd-status", "The status is bound as it stands.", verbatim),
    ]:
        yield case(f"{kind}-{name}", what, subject, "NOT_FINISHED", *refusals, kind=kind)
    finished = paused | {"status": waiting | {"state": "TASK_STATE_COMPLETED"}}
    yield case("pause-as-outcome", "The state was edited.", finished, MISMATCH)
    update = {"statusUpdate": kit.edited(paused, id=ABSENT, taskId="t-1", artifacts=ABSENT, history=ABSENT)}
    yield case("pause-event-alone", "One event of a stream.", update, "PARTIAL_VIEW", kind=None)


def forms():
    first_rules = {SLOT: kit.receipt(claims=[outcome()])}
    for name, dialect, wrap, state, said in [
        ("wrapped", "0.3-jsonrpc", lambda bare: {"task": bare}, "completed", WRAPPED),
        ("state", "1.0-jsonrpc", lambda bare: bare, "Completed", {"state": "Completed"}),
    ]:
        status = {"state": state}
        for suffix, what, subject, *refusals in [
            ("", "The agent's own unusual form.", task(messages(said), status=status)),
            ("-unsigned", "Someone else's.", task(status=status), MISMATCH),
            ("-first-rules", "They cannot vouch for it.", task(status=status, metadata=first_rules), "AMBIGUOUS_TASK"),
        ]:
            yield case(f"form-{name}{suffix}", what, wrap(subject), *refusals, dialect=dialect)
    link, spelled = [{"url": "https://agent.example/a"}], "TASK_STATE_COMPLETED"
    said = messages(WRAPPED, {"state": spelled}, item(FIRST) | {"role": "ROLE_AGENT"})
    mixed = {"task": task(said, result=outcome(link), artifacts=[ARTIFACT | {"parts": link}], history=[FIRST])}
    yield case("form-other-version", "A 1.0 answer to a 0.3 call.", mixed, dialect="0.3-jsonrpc")
    unbound = task(artifacts=[ARTIFACT | LABELS], history=HISTORY, metadata=first_rules)
    yield case("first-rules", "Without a2a.rules, labels and history are not bound.", unbound)


def cases():
    groups = histories, labels, integers, supplements, message_replies, unfinished, forms
    return [each for group in groups for each in group()]
