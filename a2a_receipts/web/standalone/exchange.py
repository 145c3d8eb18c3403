"""Follows one call through its replies, as a strict client does. All that a reply shows must be signed."""

import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from .basics import Stop, need
from .binding import MISMATCH, bind
from .documents import Trust
from .events import ERROR, REPLY_SLOT, SLOT, Event, read_event, state_of
from .parts import REST_03, REST_1, child, is_empty, member
from .receipts import check_receipt, claims_of, signer_of
from .replies import Reply, is_stream, parse_traffic, streamed_events, whole_event
from .request import Call, Request, bind_request
from .verdicts import Verdict, refuse, stopped
from .view import View

# Put into a URL, such an id would lead the next poll to another task.
LEAVES_ITS_URL = re.compile(r"[/\\?#%\0-\x1f\ud800-\udfff]| \Z|\A\.\.?\Z|:(cancel|subscribe)\Z", re.I)
CUT_SHORT = "the stream ended before the task did"
LACKS_TASK = "the whole task is needed, but the file does not hold it"
MAY_BE_OLD = "that this pause is not the one which your message answered"


class Refused(Exception):
    """Ends the exchange with a verdict that is not accepted."""


def accepted(found: Verdict) -> Verdict:
    if not found["accepted"]:
        raise Refused(found)
    return found


def has_content(task: Event) -> bool:
    """Whether a reader could take anything in a running task for the agent's word."""
    status, history = member(task.body, "status", dict), task.body.get("history")
    only_ours = type(history) is list and all(child(each, "role") == task.user_role for each in history)
    shown = (None if only_ours else history, task.body.get("artifacts"), status.get("message"), status.get("update"))
    return not all(map(is_empty, shown))


class Exchange:
    def __init__(self, request: Request, trust: Trust) -> None:
        self.request, self.trust, self.signer = request, trust, ""
        self.call: Call = request
        self.view = View(request.task_id, begins=not request.task_id)
        self.events: list[Event] = []  # of the latest reply
        self.unread: set[Reply | None] = set()

    def check(self, replies: list[Reply]) -> Verdict:
        """The verdict on the first reply that is refused, or else on the answer."""
        self.unread = {each for reply in replies for each in (reply, reply.fetched) if each}
        try:
            found = self.follow(replies)
        except Refused as refused:
            return dict(refused.args[0])
        except Stop as stop:
            return stopped(stop)
        if self.unread:
            refuse(found, "AMBIGUOUS_TASK", "the file holds a reply that the call had no need of")
        return found

    def follow(self, replies: list[Reply]) -> Verdict:
        for reply in replies:
            self.unread.discard(reply)
            need(reply.status not in (301, 302, 303, 307, 308), "the agent answered with a redirect", "NO_RECEIPT")
            self.view, self.events = View(self.call.task_id, begins=not self.call.task_id), []
            streams = self.call.streams and is_stream(reply.content_type)
            if found := self.stream(streamed_events(reply, self.call.dialect), reply) if streams else self.whole(reply):
                return accepted(found)
            need(self.request.may_poll, "a poll at the request's url could be taken for two different calls")
            self.call = Call(self.call.dialect, self.view.task_id)
        raise Stop("NO_RECEIPT", "the file ends before the agent's answer")

    def take(self, event: Event) -> None:
        self.events.append(event)
        self.view.apply(event)
        is_polled = not self.view.has_ended and self.call.dialect in (REST_1, REST_03)
        need(not (is_polled and LEAVES_ITS_URL.search(self.view.task_id)), "the task's id cannot stand in a URL")

    def whole(self, reply: Reply) -> Verdict | None:
        """None for a task that is still running."""
        self.take(event := whole_event(reply, self.call))
        if self.view.has_ended:
            return self.conclude(reply)
        if self.view.kind == "pause":
            found = self.on_reply(event)
            found["not_checked"] += [MAY_BE_OLD] if self.call.streams and self.call.digest and self.call.task_id else []
            return found
        need(not self.call.streams, CUT_SHORT, "NO_RECEIPT")
        is_too_early = has_content(event) and (self.call.blocks or self.view.state == "unknown")
        need(not is_too_early, "the reply has content from a task that has not finished", "NO_RECEIPT")
        if has_content(event) or not is_empty(event.body.get("history")):
            accepted(self.on_reply(event))
        return None

    def stream(self, events: Iterable[Event], reply: Reply) -> Verdict:
        for event in events:
            self.take(event)
            if self.view.kind == "pause":
                pause = self.on_reply(event)
                # A later turn may open with the task as it waited. That needs a receipt only if nothing follows.
                reopens = event.kind == "task" and self.call.digest and self.call.task_id and len(self.events) == 1
                pause["not_checked"] += [MAY_BE_OLD] if reopens else []
                if not (reopens and "receipt" not in pause and pause["result"] == "INVALID"):
                    accepted(pause)
        if self.view.has_ended:
            return self.conclude(reply)
        need(self.view.kind == "pause", CUT_SHORT, "NO_RECEIPT")
        return pause

    def conclude(self, reply: Reply) -> Verdict:
        view = self.view
        need(view.kind != "error", f"the agent answered with an error (HTTP {reply.status:g})", "NO_RECEIPT")
        if view.kind == "message":
            need(self.call.digest, "the reply is only a message, where a task is due", "NO_RECEIPT")
            return self.on_reply(self.events[0])
        last = self.events[-2 if view.closing else -1]
        first = accepted(self.on_task(view, last, last.receipt_in(SLOT), reply))
        if not view.closing:
            return first
        if not view.is_kept_by(view.closing):
            return refuse(first, MISMATCH, "the closing task takes back what the stream said")
        own = self.events[-1].receipt_in(SLOT)
        found = self.on_task(view.closing, self.events[-1], first["receipt"] if is_empty(own) else own, reply)
        found["not_checked"] += first["not_checked"]
        return found

    def verify(self, receipt: Any) -> Verdict:
        """The file's URL proves nothing, so the auditor alone says who may sign. But a verdict names one signer."""
        if receipt is None:
            return stopped(Stop("NO_RECEIPT", "the reply carries no receipt"))
        found = check_receipt(lambda: receipt, self.trust)
        if found["result"] == "VALID":
            self.signer = self.signer or signer_of(receipt)
            if signer_of(receipt) != self.signer:
                refuse(found, "UNEXPECTED_ISSUER", "the file's replies are signed by different issuers")
        return found

    def on_reply(self, event: Event) -> Verdict:
        if (found := self.verify(event.receipt_in(REPLY_SLOT)))["result"] != "VALID":
            return found
        bind(found, self.view, self.trust)
        return bind_request(found, self.request)

    def on_task(self, view: View, event: Event, receipt: Any, reply: Reply) -> Verdict:
        if (found := self.verify(receipt))["result"] != "VALID":
            return found
        # A task that this message began has no earlier artifacts. Fetching it would only paper over dropped events.
        if not view.is_whole and self.call.task_id:
            try:
                view.complete(task := self.fetched_task(reply.fetched))
            except Stop as stop:
                return refuse(found, MISMATCH if stop.args[0] == "MALFORMED" else stop.args[0], stop.args[1])
            if not view.closing:  # the answer is the whole task, or whoever drops a chunk would choose what is shown
                self.events.append(task._replace(body=task.body | {"history": []}))
            found["not_checked"].append("that the stream left out no artifact, nor the start of one")
            found["not_checked"].append("the history in the file's fetched task")
        bind(found, view, self.trust, event.receipt_in(REPLY_SLOT), self.call.digest)
        if view.said.length and not (view.artifacts or view.status_parts or claims_of(receipt, "a2a.rules")):
            return refuse(found, "PARTIAL_VIEW", "the answer is only in messages, which this receipt does not bind")
        return bind_request(found, self.request)

    def fetched_task(self, fetched: Reply | None) -> Event:
        self.unread.discard(fetched)
        with suppress(Stop):
            task = read_event(parse_traffic(fetched.data), self.call.dialect, bare_task=True) if fetched else ERROR
            if task.kind == "task" and task.task_id and state_of(task):
                return task
        raise Stop("PARTIAL_VIEW", LACKS_TASK)
