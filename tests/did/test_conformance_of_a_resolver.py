"""`conformance --resolver`, as the author of a plug-in runs it."""

import asyncio
import json
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from support import ROOT, cli
from support.command_line import run
from support.did_host import receipt_of

from a2a_receipts import Identity

INSTALL_AND_TEST = "pip install ./examples/resolver_plugin; a2a-receipts conformance --resolver scratch-directory"
FAULTY = """
from directory_resolver import ScratchDirectoryResolver as Sound

class Forgetful(Sound):
    async def resolve(self, did):
        document = await super().resolve(did)
        for method in document.get("verificationMethod", []):
            method.pop("revoked", None)
        return document

class Full(Sound):
    async def load_test_documents(self, documents):
        raise OSError("the disk is full")

class Misnamed(Sound):
    test_did_prefix = "example"

class Limitless:
    pass

def empty(limits):
    return object()
"""


@pytest.fixture(scope="module")
def author(tmp_path_factory):
    """An environment with the example and faulty resolvers installed, and the output of testing the example."""
    folder = tmp_path_factory.mktemp("author")
    source = shutil.copytree(ROOT / "examples/resolver_plugin", folder / "examples/resolver_plugin")
    entries = "".join(f'{name} = "faulty:{name}"\n' for name in ("Forgetful", "Full", "Misnamed", "Limitless", "empty"))
    project = source / "pyproject.toml"
    project.write_text(project.read_text().replace("scratch-directory =", entries + "scratch-directory ="))
    (site := folder / "site").mkdir()
    (site / "faulty.py").write_text(FAULTY)
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": f"{site}{os.pathsep}{ROOT}",
        "PIP_TARGET": str(site),
        "PIP_NO_INDEX": "1",
        "PIP_NO_BUILD_ISOLATION": "0",  # pip reads this as the value of build_isolation
    }
    script = ["bash", "-euo", "pipefail", "-c", INSTALL_AND_TEST]
    return environment, subprocess.run(script, cwd=folder, env=environment, capture_output=True, text=True)


def test_the_example_resolver_conforms(author):
    _, done = author
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.splitlines()[-2].startswith("scratch-directory differs from the map in 0 cases")


def test_a_resolver_that_drops_revocations_is_caught(author):
    done = cli("conformance", "--resolver", "Forgetful", "--json", env=author[0])
    rows = [json.loads(line) for line in done.stdout.splitlines()]
    revived = [row for row in rows if row["accepted"] and row["map"]["reason"] == "KEY_REVOKED"]
    assert done.returncode == 1 and all(row["differs"] and not row["pass"] for row in revived)
    assert ["verificationMethod"] in [row["changed"] for row in revived]


@pytest.fixture
def own_vectors(tmp_path):
    identity = Identity.create(tmp_path / "identity", "did:example:billing")
    case = {"id": "ours", "receipt": asyncio.run(receipt_of(identity)), "expected": "VALID"}
    (path := tmp_path / "vectors.json").write_text(
        json.dumps({"cases": [case | {"did_documents": {identity.did: identity.document}}]})
    )
    return path, identity.document


def test_a_resolver_without_hooks_is_compared_as_it_stands(author, own_vectors, tmp_path):
    (path, document), directory = own_vectors, tmp_path / "directory.db"

    def serving(document):
        directory.unlink(missing_ok=True)
        with closing(sqlite3.connect(directory)) as database, database:
            database.execute(
                "CREATE TABLE documents AS SELECT ? did, ? document", (document["id"], json.dumps(document))
            )
        return cli("conformance", path, "--resolver", "directory", env=author[0] | {"DID_DIRECTORY": str(directory)})

    assert serving(document).returncode == 0
    done = serving(document | {"verificationMethod": []})
    assert done.returncode == 1 and "no load_test_documents" in done.stderr
    assert done.stdout.startswith("DIFFERS ours: INVALID KEY_NOT_IN_DID_DOCUMENT")
    assert "the map gives VALID KEY_RESOLVED; the documents differ in verificationMethod" in done.stdout


@pytest.mark.parametrize(
    ("name", "code", "cause"),
    [
        ("Full", 1, "the disk is full"),
        ("Misnamed", 2, "the start of a DID"),
        ("Limitless", 2, "does not start"),
        ("empty", 2, "no async resolve"),
        ("absent", 2, "scratch-directory"),
    ],
)
def test_a_broken_plug_in_is_named_without_a_traceback(author, own_vectors, name, code, cause):
    done = cli("conformance", own_vectors[0], "--resolver", name, env=author[0])
    assert done.returncode == code and cause in done.stdout + done.stderr


@pytest.mark.parametrize(
    "did", ["did:key", "did:ion:EiA_b-1", "did:ethr:0x1:0xAb", "did:peer:2.Vz6Mk.Sey", "did:x9:a%20b::c"]
)
def test_a_map_serves_any_method(did, tmp_path):
    identity = Identity.create(tmp_path / "identity", did)
    (documents := tmp_path / "map.json").write_text(json.dumps({identity.did: identity.document}))
    done = run("verify", "--did-documents", documents, "--json", stdin=json.dumps(asyncio.run(receipt_of(identity))))
    assert (done.code, done.lines[0]["key_source"]) == (0, "pinned documents")
