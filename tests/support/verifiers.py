"""The three verifiers, each asked the same jobs. A job is a kind, a text, an action and the module's options."""

import base64
import io
import json
import re
import subprocess
import sys
import tempfile
from contextlib import redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from types import ModuleType
from unittest.mock import patch

from a2a_receipts import Policy, Verifier, web
from a2a_receipts.base.errors import Malformed
from a2a_receipts.cli.checking import _check
from a2a_receipts.cli.shapes import is_traffic
from a2a_receipts.format import jsontext
from a2a_receipts.seal import verify_seal
from support import ROOT, program
from support.command_line import Done

# The one file that users get, and not its parts.
standalone = sys.modules["standalone_verifier"] = ModuleType("standalone_verifier")
exec(web.standalone_verifier(), vars(standalone))


def cases_in(path):
    vectors = json.loads(path.read_bytes())
    return [case for each in (vectors, *vectors.values()) if isinstance(each, dict) for case in each.get("cases", [])]


def raw(text):
    return text if isinstance(text, bytes) else text.encode()


def by_javascript(jobs):
    spelled = [
        job | {name: base64.b64encode(raw(job.get(name, ""))).decode() for name in ("text", "action")} for job in jobs
    ]
    with tempfile.TemporaryDirectory() as folder:
        module = Path(folder, "verifier.mjs")
        module.write_bytes(web.verifier_module())
        command = [program("node"), ROOT / "tests/web/batch.mjs", module]
        done = subprocess.run(command, input=json.dumps(spelled).encode(), capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return json.loads(done.stdout)


def by_standalone(job):
    options = job["options"]
    documents, held = (
        standalone.parse(json.dumps(options.get(name)).encode(), 2**20) for name in ("didDocuments", "checkpoints")
    )
    trust = standalone.Trust(
        {documents["id"]: documents} if documents and "id" in documents else documents,
        options.get("trustedKeys"),
        [standalone.seal_bytes(key, 32) for key in options.get("sealKeys", [])],
        *map(options.get, ("trustedIssuers", "algorithms", "maxAge", "requireAssertionMethod")),
        [held] if type(held) is dict else held or [],
        options.get("trustBundleDocuments", False),
    )
    if job["kind"] == "bundle":
        return standalone.verify_evidence(raw(job["text"]), trust, options.get("dialect"))
    if job["kind"] == "seal":
        return standalone.verify_seal(raw(job["text"]), raw(job["action"]), trust)
    if job["kind"] == "task":
        return standalone.verify_task(raw(job["text"]), trust, options.get("dialect"))
    return standalone.verify_receipt(raw(job["text"]), trust)


def run_standalone(*args):
    """As support.command_line.run."""
    out, err = io.TextIOWrapper(io.BytesIO(), "utf-8"), io.StringIO()
    with redirect_stdout(out), redirect_stderr(err), patch.object(sys, "argv", ["verify.py", *map(str, args)]):
        code = standalone.main()
    out.flush()
    return Done(code, out.buffer.getvalue().decode(), err.getvalue())


async def by_product(job):
    options, text = job["options"], raw(job["text"])
    keys = {"did_documents": options.get("didDocuments"), "trusted_keys": options.get("trustedKeys")}
    keys = {name: value for name, value in keys.items() if value is not None} or {"resolvers": ["key", "jwk"]}
    if job["kind"] == "seal":
        named = {"trusted_keys": options.get("sealKeys", []), "trusted_issuers": options.get("trustedIssuers", [])}
        return (await verify_seal(text, raw(job["action"]), **named, verifier=Verifier(**keys))).to_json()
    policy = Policy(
        trusted_issuers=options.get("trustedIssuers"),
        algorithms=options.get("algorithms"),
        max_age=options.get("maxAge"),
        require_assertion_method=options.get("requireAssertionMethod", False),
    )
    verifier = Verifier(**keys, policy=policy)
    if job["kind"] == "receipt":
        return (await verifier.verify(text)).to_json()
    with suppress(Malformed):  # like the module, the command also refuses stray members
        if isinstance(task := jsontext.loads(text), dict) and is_traffic(task):
            return (await _check(verifier, task, options.get("dialect"))).to_json()
    return (await verifier.verify_task(text, dialect=options.get("dialect"))).to_json()


def answer(verdict):
    return verdict["result"], verdict["reason"], verdict["accepted"]


def refusals(verdict):
    return sorted({each["code"] for each in verdict["refusals"]})


def findings(verdict):
    """What all three must also agree on in a VALID verdict. Each has its own words on where a key came from."""
    left_open = sorted(each for each in verdict["not_checked"] if not re.search("revo|expir", each))
    rounding = any("rounding" in each["detail"] for each in verdict["refusals"])
    return refusals(verdict), verdict["kind"], left_open, rounding
