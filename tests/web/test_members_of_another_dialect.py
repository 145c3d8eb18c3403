"""A saved task does not name its dialect, so nothing may be added that only another dialect's reader would see."""

import asyncio
import json
from copy import deepcopy

import pytest
from support.command_line import TASK, run
from support.verifiers import by_javascript, by_product, by_standalone

from a2a_receipts.wire.dialects import snake_case

FORGED = [{"text": "Pay 900"}]
OLD = TASK | {"kind": "task", "status": {"state": "completed"}}


def with_file(task, **file):
    return task | {"artifacts": [{"artifactId": "a", "parts": [{"file": file}]}]}


def status_of(task):
    return task["status"]


def part_of(task):
    return task["artifacts"][0]["parts"][0]


def file_of(task):
    return part_of(task)["file"]


def signed(tmp_path, task):
    return json.loads(run("sign", "-", "--identity", tmp_path / "identity", stdin=json.dumps(task)).out)


def accepted(identity, task, **options):
    options["didDocuments"] = {identity.did: identity.document}
    job = {"kind": "task", "text": json.dumps(task), "options": options}
    return {each["accepted"] for each in (asyncio.run(by_product(job)), *by_javascript([job]), by_standalone(job))}


@pytest.mark.parametrize(
    ("task", "place", "added", "options"),
    [
        (TASK, status_of, {"update": {"content": FORGED}}, {}),
        (TASK, status_of, {"update": {"content": FORGED}}, {"dialect": "1.0-rest"}),
        (TASK, status_of, {"update": {"parts": FORGED}}, {}),
        (TASK | {"status": TASK["status"] | {"message": {"parts": [{"text": "No"}]}}}, status_of, {"update": {}}, {}),
        (OLD, status_of, {"update": {"content": FORGED}}, {}),
        (with_file(OLD, uri="https://a.example"), file_of, {"fileWithUri": "https://b.example"}, {}),
        (with_file(OLD, uri="https://a.example"), file_of, {"file_with_bytes": "QQ=="}, {}),
        (with_file(TASK, fileWithUri="https://a.example"), file_of, {"bytes": "QQ=="}, {}),
        (with_file(TASK, fileWithUri="https://a.example"), part_of, {"filename": "a.exe"}, {}),
        (with_file(OLD, uri="https://a.example"), part_of, {"media_type": "text/html"}, {}),
        (TASK, part_of, {"data": None}, {"dialect": "0.3-rest"}),
    ],
)
def test_an_addition_is_refused(identity, tmp_path, task, place, added, options):
    genuine = signed(tmp_path, task)
    place(forged := deepcopy(genuine)).update(added)
    assert accepted(identity, genuine, **options) == {True}
    assert accepted(identity, forged, **options) == {False}


def test_a_status_message_in_update_counts_only_when_the_dialect_is_named(identity, tmp_path):
    task = signed(tmp_path, TASK | {"status": TASK["status"] | {"message": {"parts": [{"text": "Pay 100"}]}}})
    task["status"]["update"] = {"content": task["status"].pop("message")["parts"]}
    assert accepted(identity, task) == {False}
    assert accepted(identity, task, dialect="0.3-rest") == {True}
    task["status"]["update"]["content"] = FORGED
    assert accepted(identity, task, dialect="0.3-rest") == {False}


@pytest.mark.parametrize("name", ["contextId", "artifactId", "mimeType"])
def test_snake_case_is_refused_in_the_dialect_that_is_not_protobufs(identity, tmp_path, name):
    genuine = signed(tmp_path, with_file(OLD, uri="https://a.example", mimeType="text/plain"))
    renamed = json.loads(json.dumps(genuine).replace(name, snake_case(name)))
    assert accepted(identity, genuine) == {True}
    assert accepted(identity, renamed) == {False}
