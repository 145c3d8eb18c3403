"""Tokens from a real authority, damaged ones, and authorities that fail."""

import asyncio
import base64
import json
import random
from hashlib import sha256

import pytest
from aiohttp import web
from support import free_port, serve
from support.command_line import run

from a2a_receipts.base.errors import Malformed
from a2a_receipts.cli.throwaway_tsa import ThrowawayTsa
from a2a_receipts.ledger.stamps import Tree, climb
from a2a_receipts.verify.tokens import Untrusted, check_token, load_roots, new_query

ROOT = bytes(range(32))


@pytest.mark.parametrize("size", range(1, 20))
def test_every_path_leads_to_the_root_from_its_own_leaf_alone(size):
    leaves = [sha256(bytes([each])).digest() for each in range(size)]
    tree = Tree(leaves)
    for leaf in leaves:
        assert [each for each in leaves if climb(each, tree.path(leaf)) == tree.root] == [leaf]


async def test_openssl_agrees_with_the_documented_format(story, authority):
    await story.begin("key")
    await story.call()
    (stamp,) = story.read()["timestamps"]
    ((leaf, path),) = stamp["receipts"].items()
    (authority.folder / "token").write_bytes(base64.b64decode(stamp["token"]))
    (authority.folder / "data").write_bytes(climb(bytes.fromhex(leaf), path))
    assert b"OK" in authority.openssl("ts -verify -in token -data data -CAfile root.pem")
    assert [each["did"] for each in stamp["keys"]] == [story.identity.did]


def test_no_damage_to_a_token_changes_what_it_vouches_for(authority):
    token, roots = authority.reply_to(new_query(ROOT)[0]), load_roots([authority.root_file])
    genuine, chance, refused = check_token(token, ROOT, roots), random.Random(0), 0
    for place in range(len(token)):
        for damaged in (
            token[:place],
            token[:place] + bytes([token[place] ^ 1 << chance.randrange(8)]) + token[place + 1 :],
        ):
            try:
                assert check_token(damaged, ROOT, roots) == genuine
            except (Malformed, Untrusted):
                refused += 1
    assert refused > 1.9 * len(token)


def test_the_stated_accuracy_counts_against_the_holder(tmp_path, authority):
    vague = ThrowawayTsa(tmp_path / "tsa")
    with (vague.folder / "openssl.cnf").open("a") as settings:
        settings.write("accuracy = secs:600, millisecs:500\n")
    exact, late = (
        check_token(each.reply_to(new_query(ROOT)[0]), ROOT, load_roots([each.root_file]))
        for each in (authority, vague)
    )
    assert 600.5 <= late.time - exact.time < 660


def edited(stamp, how):
    keys, ((leaf, path),) = stamp["keys"][0], stamp["receipts"].items()
    return (
        stamp
        | {
            "not base64": {"token": "!"},
            "no token": {"token": "aGVsbG8="},
            "oversized": {"token": "A" * 100_000},
            "another document": {"keys": [keys | {"document": {}}]},
            "another leaf": {"receipts": {"0" * 64: path}, "keys": []},
            "a long path": {"receipts": {leaf: path * 200}},
            "a bad step": {"receipts": {leaf: [7]}},
            "nothing": {"receipts": {}, "keys": []},
            "a time of its own": {"time": "2001-01-01T00:00:00Z"},
        }[how]
    )


async def test_a_damaged_timestamp_is_named(story):
    await story.begin("key")
    await story.call()
    genuine = story.read()
    damages = "not base64,no token,oversized,another document,another leaf,a long path,a bad step,nothing"
    for how in (*damages.split(","), "a time of its own"):
        story.write(genuine | {"timestamps": [edited(genuine["timestamps"][0], how)]})
        code, verdict = await story.verdict()
        assert (code, verdict["reason"]) == (1, "MALFORMED") and "timestamp" in verdict["detail"], how


async def test_only_a_named_authority_is_trusted(story, tmp_path):
    await story.begin("key")
    await story.call()
    other, saved = ThrowawayTsa(tmp_path / "other"), tmp_path / "saved.pem"
    saved.write_bytes(b"\xef\xbb\xbf\r\n" + story.authority.root_file.read_bytes().replace(b"\n", b"\r\n  "))
    for flags, code in (
        (["--as-of-timestamp", "--tsa-root", other.root_file], 4),
        (["--as-of-timestamp", "--tsa-root", other.root_file, "--tsa-root", saved], 0),
        (["--as-of-timestamp", "--tsa-root", story.file], 2),
        (["--as-of-timestamp"], 2),
        (["--tsa-root", saved], 2),
    ):
        assert (await asyncio.to_thread(run, "verify", story.file, *flags)).code == code
    assert "the file's timestamps" in (await asyncio.to_thread(run, "verify", story.file)).out


async def test_an_authority_that_fails_loses_nothing(story, authority):
    replayed = authority.reply_to(new_query(ROOT)[0])
    answers = {"busy": (503, b""), "page": (200, b"<html>"), "large": (200, b"0" * 100_000), "replay": (200, replayed)}

    async def answer(request):
        status, body = answers[request.match_info["how"]]
        return web.Response(status=status, body=body)

    await story.begin("key")
    (app := web.Application()).router.add_post("/{how}", answer)
    working = story.tsa
    async with serve(app) as url:
        for story.tsa in (*(f"{url}/{how}" for how in answers), f"http://me:sesame@127.0.0.1:{free_port()}"):
            done = await story.call()
            assert done.code == 1 and "hello" in done.out and "a2a-receipts stamp" in done.err
            assert "timestamps" not in story.read() and "sesame" not in done.err
    story.tsa = working
    assert (await story.stamp()).code == 0 and (await story.verdict())[0] == 0


@pytest.mark.parametrize("content", [b"", b"[]", b"{}", b'{"format": "a2a-receipts/evidence", "version": 3}'])
def test_what_is_no_evidence_file_is_left_alone(tmp_path, content):
    (file := tmp_path / "file.json").write_bytes(content)
    done = run("stamp", file, "--tsa", f"http://127.0.0.1:{free_port()}")
    assert done.code == 2 and "file.json" in done.err and file.read_bytes() == content


async def test_a_bare_receipt_has_no_timestamp(identity, authority):
    receipt = json.dumps(await identity.issue("t", []))
    flags = "--as-of-timestamp", "--tsa-root", authority.root_file, "--did-documents", identity._store.folder
    assert (await asyncio.to_thread(run, "verify", *flags, stdin=receipt)).code == 4
