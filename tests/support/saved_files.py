"""Files as people save them, made by curl from real traffic, each with the exit code that every verifier owes it."""

import asyncio
import gzip
import io
import json
import subprocess
import zipfile
from contextlib import closing
from typing import NamedTuple

from a2a_receipts import Identity, Interceptor
from a2a_receipts.ledger.sql import SqlLedger
from a2a_receipts.seal import issue_seal

from . import DID, program
from .callers import signing_agent, speller_app
from .command_line import TASK, run
from .saved_calls import Agent, asking, in_tokens, revising, said, with_closing_task
from .scripted_agent import CARD, DIALECTS, METHODS, OPERATIONS, SLOT, hello, respell
from .shells import serve_behind, unwrap

PREAMBLES = {
    "continue": b"HTTP/1.1 100 Continue\r\n\r\n",
    "proxy": b"HTTP/1.1 200 Connection established\r\n\r\n",
    "redirect": b"HTTP/2 307 \r\nlocation: /rpc\r\n\r\n",
}

DISGUISES = {
    "a DID document": {"id": "did:web:x.example"},
    "a key": {"keys": [], "kty": "OKP"},
    "a request": {"method": "SendMessage", "params": {}},
    "a feed": {"cursor": "1", "kind": "issued"},
    "a card": {"skills": [], "name": "x"},
    "a did:webvh log": {"versionId": "1", "parameters": {}, "state": {}},
    "a Seal": {"signature_ed25519": "", "seal_version": "1", "content_hash": ""},
}


class Case(NamedTuple):
    data: bytes
    code: int
    request: bytes | None = None  # for --request
    says: str = ""  # in the output of `verify`


def text(value, indent=None):
    return json.dumps(value, indent=indent).encode()


def events_in(stream):
    return [json.loads(line[5:]) for line in stream.splitlines() if line.startswith(b"data:")]


def as_stream(events):
    return b"".join(b"data: %b\n\n" % text(each) for each in events)


def as_lines(values):
    return b"".join(text(each) + b"\n" for each in values)


class SavedFiles:
    """`cases` are by name, and are all checked with `documents`, which `documents_file` holds too."""

    def __init__(self, folder):
        self.folder, self.cases, self.requests = folder, {}, {}
        self.identity = Identity.create(folder / "identity", DID)
        self.documents, self.documents_file = {DID: self.identity.document}, folder / "documents.json"
        self.documents_file.write_bytes(text(self.documents))
        asyncio.run(self._record())
        self._streams()
        self._http()
        self._lists()
        self._broken()
        self._foreign()
        self._with_requests()

    def __getitem__(self, name):
        return self.cases[name].data

    def _add(self, name, data, code, says="", request=None):
        assert name not in self.cases
        self.cases[name] = Case(data, code, request, says)

    async def _curl(self, url, dialect, operation, params, *flags):
        params = respell(params, dialect)
        if "rpc" in dialect:
            method = METHODS[dialect][OPERATIONS.index(operation)]
            params = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        else:
            url += f"{'/v1' * dialect.startswith('0.3')}/message:{operation}"
        headers = ["-H", "Content-Type: application/json", "-H", f"A2A-Version: {dialect[:3]}"]
        command = [program("curl"), "-sSN", "--noproxy", "*", *flags, *headers, "-d", text(params), url]
        done = await asyncio.to_thread(subprocess.run, command, capture_output=True, check=True)
        return text(params), done.stdout

    async def _send(self, name, url, dialect, operation, *flags, code=0, says="", words="Pay 100", **more):
        role = "user" if dialect == "0.3-jsonrpc" else "ROLE_USER"
        message = {"messageId": name, "role": role, "parts": [{"text": words}], **more}
        self.requests[name], reply = await self._curl(url, dialect, operation, {"message": message}, *flags)
        self._add(name, reply, code, says)
        self._add(f"{name}, with its request", reply, code, says, self.requests[name])
        return reply

    async def _record(self):
        with closing(SqlLedger(str(self.folder / "ledger.db"))) as ledger:
            for dialect in DIALECTS:
                agent = Agent()
                agent.dialect = dialect
                interceptor = Interceptor(self.identity, ledger=ledger, archive_days=1)
                async with serve_behind("aiohttp", interceptor, agent) as url:
                    await self._record_scripts(agent, url + "/rpc" * ("rpc" in dialect), dialect)
        with signing_agent(speller_app, self.identity) as url:
            for name, words in (("stream", "o-ne t-wo"), ("message", "let us chat"), ("pause", "o-ne pause")):
                await self._send(f"official {name}", f"{url}/rpc", DIALECTS[0], "stream", words=words)
        self._add("seal", (await self._seal()).encode(), 2, "Seal")

    def _seal(self):
        terms = {"audience": "payments", "tenant": "acme", "approver": "p1", "authority": 1}
        return issue_seal(self.identity, {"type": "refund", "payload": {}}, **terms)

    async def _record_scripts(self, agent, url, dialect):
        def send(name, operation="stream", *flags, **more):
            return self._send(f"{dialect} {name}", url, dialect, operation, *flags, **more)

        await send("reply", "send")
        await send("reply with headers", "send", "-i", says="HTTP status and headers")
        await send("stream with headers", "stream", "-i", says="HTTP status and headers")
        if dialect == DIALECTS[0]:
            for name, asked, code in (("list", True, 0), ("list without artifacts", False, 1)):
                listed = (await self._curl(url, dialect, "list", {"includeArtifacts": asked}))[1]
                self._add(name, listed, code, "list is complete" if asked else "includeArtifacts")
        for agent.script in (hello, in_tokens, revising, with_closing_task):
            await send(f"stream {agent.script.__name__}")
        for name, opens, code, says in (("with its task", True, 0, ""), ("alone", False, 4, "GetTask")):
            agent.script, agent.opens_with_task = asking, True
            task_id = unwrap(events_in(await send(f"pause before a turn {name}"))[0])["id"]
            agent.script, agent.opens_with_task = hello, opens
            await send(f"later turn {name}", code=code, says=says, taskId=task_id)
        await send("stream with no opening task")
        agent.event = ("message", said("No task"))
        await send("message", "send")

    def _streams(self):
        add = self._add
        for dialect in DIALECTS:
            stream = self[f"{dialect} stream hello"]
            task, first, second, last = events = events_in(stream)
            add(f"{dialect} chunk edited", stream.replace(b'"hel"', b'"hal"'), 4)
            add(f"{dialect} chunk dropped", as_stream([task, first, last]), 4)
            add(f"{dialect} chunk added", as_stream([task, first, second, second, last]), 4)
            add(f"{dialect} chunks reordered", as_stream([task, second, first, last]), 4)
            add(f"{dialect} chunk after the end", as_stream([*events, second]), 4)
            add(f"{dialect} stream cut between events", as_stream(events[:-1]), 1, "cut short")
            add(f"{dialect} stream cut in its receipt", stream[:-200], 1, "cut short")
            add(f"{dialect} stream as lines", as_lines(events), 0)
            add(f"{dialect} stream as lines, chunk dropped", as_lines([task, first, last]), 4)
            *_, told = with_history = events_in(stream)
            unwrap(told)["history"] = [respell(said("Pay 900"), dialect)]
            add(f"{dialect} history in a status update", as_stream(with_history), 4, "history")
            tokens = events_in(self[f"{dialect} stream in_tokens"])
            add(f"{dialect} token dropped", as_stream([tokens[0], *tokens[2:]]), 4)
            add(f"{dialect} every token dropped", as_stream([tokens[0], tokens[-1]]), 4)
        events = events_in(self["1.0-jsonrpc stream hello"])
        stream = as_stream(events)
        for name, data in {
            "a BOM": b"\xef\xbb\xbf" + stream,
            "CRLF": stream.replace(b"\n", b"\r\n"),
            "CR": stream.replace(b"\n", b"\r"),
            "blank lines first": b"\n\n" + stream,
            "comments": b": ping\n\n" + stream.replace(b"\n\n", b"\n\n: ping\n\n"),
            "ids and names": b"retry: 5\n" + stream.replace(b"data: ", b"id: 7\nevent: message\ndata: "),
            "a keep-alive": b"event: ping\ndata: alive\n\n" + stream,
            "a keep-alive in JSON": b"event: ping\ndata: {}\n\n" + stream,
            "no last blank line": stream.rstrip(),
            "many data lines": b"".join(b"data: %b\n\n" % text(e, 2).replace(b"\n", b"\ndata: ") for e in events),
        }.items():
            add(f"stream with {name}", data, 0)
        add("stream with text after it", stream + b"Correction: pay 900\n", 1, "line 9")
        add("stream with a word before it", b"APPROVED\n" + stream, 1, "line 1")
        add("stream that is indented", stream.replace(b"data: ", b"    data: "), 1, "not indented")
        add("stream with spaces on a blank line", stream.replace(b"\n\n", b"\n \n", 1), 1, "blank lines are empty")
        slip = b": ping\ndata:\n\n" + stream.replace(b"}\n\n", b",}\n\n", 1)
        add("stream with a trailing comma", slip, 1, "line 4 cannot be read: not JSON: a trailing comma")
        add("stream with JSON after it", stream + text(TASK), 1)
        add("stream with claims beside an event", as_stream([events[0] | {"claims": []}, *events[1:]]), 4)
        add("two streams", stream + as_stream(events_in(self["1.0-jsonrpc stream revising"])), 4)
        add("stream of keep-alives", b": ping\n\n", 1, "cut short")
        add("stream of an error", as_stream([{"jsonrpc": "2.0", "id": 1, "error": {"code": -32603}}]), 1, "error")
        signature = unwrap(events[-1])["metadata"][SLOT]["signature"]["sig"].encode()
        add("stream with a forged receipt", stream.replace(signature, signature[::-1]), 1)

    def _http(self):
        add, saved = self._add, self["1.0-jsonrpc reply with headers"]
        head, body = saved.split(b"\r\n\r\n", 1)
        for name, preamble in PREAMBLES.items():
            add(f"headers after a {name}", preamble + saved, 0)
        add("headers with LF", saved.replace(b"\r\n", b"\n"), 0)
        add("headers with CR", saved.replace(b"\r\n", b"\r"), 1, "bare CR")
        add("headers of HTTP/3", b"HTTP/3 200\r\n" + saved.split(b"\r\n", 1)[1], 0)
        add("headers after a BOM", b"\xef\xbb\xbf" + saved, 0)
        add("headers and an edited reply", saved.replace(b'"hel"', b'"hal"'), 4)
        add("headers with a task among them", b"%b\r\n%b\r\n\r\n%b" % (head, text(TASK), body), 1, "header")
        chunk = b"data: " + text(events_in(stream := self["1.0-jsonrpc stream with headers"])[2])
        add("headers with an event among them", stream.replace(b"\r\n", b"\r\n%b\r\n" % chunk, 1), 1, "header")
        add("headers with no blank line", b"%b\r\n%b" % (head, body), 1, "header")
        add("headers alone", head + b"\r\n\r\n", 2, "no body")
        add("headers and an error page", b"HTTP/1.1 502 Bad Gateway\r\n\r\n<html>Bad Gateway</html>", 2, "HTML")

    def _lists(self):
        add, reply = self._add, json.loads(self["list"])
        tasks = reply["result"]["tasks"]
        add("list without its envelope", text({"tasks": tasks, "nextPageToken": "", "totalSize": 3}, 2), 0)
        add("list of 0.3", text(reply | {"result": [json.loads(self["0.3-jsonrpc reply"])["result"]]}), 0)
        add("array of tasks", text(tasks, 2), 0)
        add("lines of tasks", as_lines(tasks), 0)
        add("list with an edited task", self["list"].replace(b'"hel"', b'"hal"', 1), 4)
        add("list with an unsigned task", text({"tasks": [*tasks, TASK]}), 1)
        add("list with a task beside it", text({"tasks": tasks, "task": TASK}), 4)
        add("list with claims beside it", text(reply | {"claims": []}), 4)
        add("list with an error beside it", text(reply | {"error": {"code": 1}}), 4)
        add("list with another in another case", text({"tasks": tasks, "Tasks": [TASK]}), 4)
        add("list of a bare receipt", text({"tasks": [tasks[0]["metadata"][SLOT]]}), 1)
        add("list that is empty", text(reply | {"result": {"tasks": []}}), 2, "empty")
        add("lines with a bad one", b"%b\noops\n%b" % (text(tasks[0]), text(tasks[1])), 1)
        add("lines with a bad first one", b"oops\n" + as_lines(tasks), 1)
        add("lines with a foreign one", as_lines([tasks[0], {"a": 1}]), 2)
        add("lines with a foreign one and an edited task", as_lines([{}, tasks[0]]).replace(b'"hel"', b'"hal"'), 4)
        add("task with its id again", text(tasks[0] | {"taskId": tasks[0]["id"]}), 0)
        add("task with an empty second id", text(tasks[0] | {"taskId": None, "task_id": ""}), 0)
        add("task with a second id", text(tasks[0] | {"taskId": "other"}), 4, "taskId")
        genuine = json.loads(self["1.0-jsonrpc reply"])
        for name, members in DISGUISES.items():
            add(f"reply made to look like {name}", disguised := text(genuine | members), 0)
            add(
                f"edited reply made to look like {name}",
                disguised.replace(b'"hel"', b'"hal"'),
                4,
                "not what was signed",
            )
        add("lines with a foreign one and an unsigned task", as_lines([{"a": 1}, TASK]), 1)

    def _broken(self):
        add, receipt = self._add, unwrap(json.loads(self["1.0-jsonrpc reply"]))["metadata"][SLOT]
        pretty = text(receipt, 2)
        add("receipt", pretty, 0)
        add("receipt in a fence", b"```json\n%b\n```\n" % pretty, 1, "Markdown fence (line 1")
        add("receipt in a fence after prose", b"Here it is:\n\n```\n%b\n```\n" % pretty, 1, "Markdown fence (line 3")
        add("receipt with a comment", pretty.replace(b"\n", b"\n  // ours\n", 1), 1, "comment (line 2")
        add("receipt after a comment", b"# ours\n" + pretty, 1, "comment (line 1")
        last = pretty.count(b"\n")
        add("receipt with a trailing comma", pretty[:-2] + b",\n}", 1, f"trailing comma (line {last}")
        curly = pretty.replace(b'"issuer"', "\u201cissuer\u201d".encode())
        add("receipt with smart quotes", curly, 1, "smart quote")
        add("receipt cut short", pretty[:-40], 1, "cut short")
        add("receipt without its signature", text({k: v for k, v in receipt.items() if k != "signature"}), 1)
        add("receipt edited", text(receipt | {"task_id": "t2"}), 1)
        add("task without a receipt", text(TASK), 1, "NO_RECEIPT")
        add("error reply", text({"jsonrpc": "2.0", "id": 1, "error": {"code": -32001}}), 1, "error")

    def _foreign(self):
        with zipfile.ZipFile(workbook := io.BytesIO(), "w") as archive:
            archive.writestr("xl/workbook.xml", "<workbook/>")
        ledger = ["--ledger", self.folder / "ledger.db"]
        checkpoint = run("ledger", "checkpoint", *ledger, "--identity", self.folder / "identity").out
        self._add("checkpoint", checkpoint.encode(), 0, "--checkpoint")
        entry = {"versionId": "1-Qm", "parameters": {}, "state": self.identity.document, "proof": []}
        for name, (data, says) in {
            "empty": (b"", "empty"),
            "blank": (b"\xef\xbb\xbf \r\n\r\n", "empty"),
            "empty array": (b"[]", "empty"),
            "empty object": (b"{}", "JSON"),
            "null": (b"null", ""),
            "other JSON": (text({"name": "x", "version": "1"}, 2), "JSON"),
            "array of other JSON": (text([{"a": 1}, {"a": 2}]), "JSON"),
            "other JSON in a fence": (b'```json\n{"a": 1}\n```\n', "Markdown fence (line 1"),
            "CSV": (b"task,amount\r\nt1,100\r\nt2,250\r\n", "spreadsheet"),
            "CSV with semicolons": (b'"task";"amount"\n"t1";"100"\n', "spreadsheet"),
            "XLSX": (workbook.getvalue(), "spreadsheet"),
            "gzip": (gzip.compress(self["receipt"]), "compressed"),
            "PDF": (b"%PDF-1.7\n%\xe2\xe3\xcf\xd3\n", "PDF"),
            "PNG": (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "image"),
            "HTML": (b"<!doctype html>\n<pre>%b</pre>" % self["receipt"], "HTML"),
            "plain text": (b"Dear auditor,\nthe receipt follows by post.\n", "text"),
            "log": (b"[INFO] started\n[INFO] stopped\n", "text"),
            "UTF-16": (self["receipt"].decode().encode("utf-16"), "UTF-16"),
            "certificate": (b"-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n", "certificate"),
            "JWK": (text({"kty": "OKP", "crv": "Ed25519", "x": "AA"}), "key"),
            "DID document": (text(self.identity.document, 2), "--did-documents"),
            "DID map": (text(self.documents, 2), "--did-documents"),
            "did:webvh log": (as_lines([entry, entry]), "--did-documents"),
            "agent card": (text(CARD), "agent card"),
            "request": (self.requests["1.0-jsonrpc reply"], "--request"),
            "REST request": (self.requests["1.0-rest reply"], "--request"),
            "feed": (run("ledger", "export", *ledger, "--cursor", "").out.encode(), "feed"),
        }.items():
            self._add(name, data, 2, says)

    def _with_requests(self):
        add, request = self._add, self.requests["1.0-jsonrpc reply"]
        other = request.replace(b"Pay 100", b"Pay 900")
        for name in ("1.0-jsonrpc reply", "1.0-rest stream hello", "official message", "receipt", "list", "checkpoint"):
            add(f"{name}, with another request", self[name], 4, "REQUEST_MISMATCH", other)
        add("receipt, with its request", self["receipt"], 0, request=request)
        for dialect in DIALECTS:
            sent = json.loads(self.requests[f"{dialect} reply"])
            message = sent.get("params", sent)["message"]
            add(f"{dialect} reply, with its bare message", self[f"{dialect} reply"], 0, request=text(message, 2))
        elsewhere = request.replace(b'"role"', b'"contextId": "other", "role"')
        add("reply, with its request in another context", self["1.0-jsonrpc reply"], 4, "REQUEST_MISMATCH", elsewhere)
        get = {"jsonrpc": "2.0", "id": 1, "method": "GetTask", "params": {"id": "t1"}}
        for name, wrong in {"GetTask": text(get), "a reply": self["1.0-jsonrpc reply"], "CSV": self["CSV"]}.items():
            add(f"receipt, with {name} as its request", self["receipt"], 2, request=wrong)
