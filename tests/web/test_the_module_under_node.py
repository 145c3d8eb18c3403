import json
import subprocess

from support import doc_example, program
from support.command_line import TASK, issue, run
from support.verifiers import by_javascript


def node(folder, script):
    assert run("page", "--module", "--out", folder / "verifier.mjs").code == 0
    command = [program("node"), "--input-type=module"]
    return subprocess.run(command, input=script, cwd=folder, capture_output=True, text=True, check=True).stdout


def test_the_documented_module_example(identity, tmp_path):
    (tmp_path / "receipt.json").write_text(json.dumps(issue(identity)))
    assert node(tmp_path, doc_example("test_the_documented_module_example")) == "VALID true\n"


def test_a_mistaken_option_gives_no_verdict(tmp_path):
    script = """
        import { UsageError, verifyReceipt } from "./verifier.mjs";
        const twice = [{ id: "did:web:a" }, { id: "did:web:a", revoked: true }];
        for (const options of [{ trustedIssuer: [] }, { trustedIssuers: "did:web:a" }, { didDocuments: twice }]) {
          console.log(await verifyReceipt("{}", options).catch((error) => error instanceof UsageError));
        }"""
    assert node(tmp_path, script).split() == ["true"] * 3


def test_a_receipt_that_could_pass_for_a_task_is_taken_for_one(identity):
    texts = [json.dumps(issue(identity) | more) for more in ({}, {"Artifacts": []}, {"kind": "task"})]
    verdicts = by_javascript([{"kind": "receipt", "text": text, "options": {}} for text in texts])
    assert [verdict["kindOf"] for verdict in verdicts] == ["receipt", "task", "task"]


def test_a_task_with_a_file_of_many_megabytes(identity, tmp_path):
    task = TASK | {"artifacts": [{"artifactId": "a", "parts": [{"raw": "QUJD" * 3_000_000}]}]}
    signed = run("sign", "-", "--identity", tmp_path / "identity", stdin=json.dumps(task)).out
    assert by_javascript([{"kind": "task", "text": signed, "options": {"didDocuments": identity.document}}])[0][
        "accepted"
    ]


def test_the_limit_on_values_is_the_products(tmp_path):
    script = """
        import { verifyTask } from "./verifier.mjs";
        for (const over of [0, 1]) {
          const { detail } = await verifyTask(`[${'"",'.repeat(6_000_000 - 2 + over)}""]`);
          console.log(detail.includes("more than 6000000 values"));
        }"""
    assert node(tmp_path, script).split() == ["false", "true"]
