"""The command line run in this process, which is quicker than `support.cli`, and things to feed it."""

import asyncio
import io
import json
import sys
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple
from unittest.mock import patch

from a2a_receipts import Limits
from a2a_receipts.cli import main
from a2a_receipts.cli.records import lines_of, records_in
from a2a_receipts.signing.identity import sign_receipt

TASK = {
    "id": "t1",
    "contextId": "c1",
    "status": {"state": "TASK_STATE_COMPLETED"},
    "artifacts": [{"artifactId": "a", "parts": [{"text": "Pay 100"}]}],
}


class Done(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def lines(self):
        return [json.loads(line) for line in self.out.splitlines()]

    @property
    def reasons(self):
        return [line["reason"] for line in self.lines]


def run(*args, stdin=b"", terminal=False):
    data = stdin.encode() if isinstance(stdin, str) else stdin
    out, err = io.TextIOWrapper(io.BytesIO(), "utf-8"), io.StringIO()
    given = io.TextIOWrapper(io.BytesIO(data))
    given.isatty = lambda: terminal
    with redirect_stdout(out), redirect_stderr(err), patch.object(sys, "stdin", given):
        try:
            code = main([str(arg) for arg in args])
        except SystemExit as stop:
            code = stop.code
    out.flush()
    return Done(code, out.buffer.getvalue().decode(), err.getvalue())


def issue(identity, task_id="t1", claims=()):
    return asyncio.run(sign_receipt(identity, "https://agent.example/card", task_id, list(claims)))


def json_lines(*values):
    return "".join(json.dumps(value) + "\n" for value in values)


def read_records(file, limit=Limits.body_bytes):
    return records_in(lines_of(file, limit), 1, limit)
