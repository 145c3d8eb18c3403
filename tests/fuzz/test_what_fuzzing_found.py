import json

import pytest
from a2a_receipts.vectors import kit

from a2a_receipts.base.errors import ConfigError
from a2a_receipts.proxy.config import load_config
from a2a_receipts.seal import issue_seal
from a2a_receipts.wire.cards import move_interfaces
from a2a_receipts.wire.sse import Framer


@pytest.mark.parametrize("ending", [b"\r", b"\n", b"\r\n"])
def test_new_data_in_an_event_that_was_cut_short_brings_no_other_line_end(ending):
    framer = Framer(100)
    _, last = [*framer.feed(b"data: a" + ending * 2 + b"data: b"), *framer.close()]
    assert last.with_data(b"new") == b"data: new"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('identity = "~nobody-of-this-name/identity"', "identity starts with ~"),
        ('identity = "a\\u0000b"', "identity holds a NUL"),
        ('ledger = "a\\u0000b"', "ledger holds a NUL"),
        (f"limits.signing_seconds = {10**400}", "signing_seconds is too large"),
        (f"limits.body_bytes = {2**63}", "body_bytes is too large"),
        ("version = true", "has version True"),
        ('version = "1"', "without quotes"),
    ],
    ids=range(7),
)
def test_a_setting_that_the_system_could_not_use_is_named(tmp_path, line, cause):
    (path := tmp_path / "proxy.toml").write_text(f'upstream = "http://127.0.0.1:9000"\n{line}')
    with pytest.raises(ConfigError, match=cause):
        load_config(path, {})


def test_a_ledger_under_an_unknown_users_home_is_taken_as_written(tmp_path):
    (path := tmp_path / "proxy.toml").write_text('upstream = "http://127.0.0.1:9000"\nledger = "~nobody-at-all/a.db"')
    assert load_config(path, {}).ledger == str(tmp_path / "~nobody-at-all" / "a.db")


def test_an_interface_without_a_host_cannot_run_on_from_ours():
    card = {"supportedInterfaces": [{"url": "http:.other.example/", "protocolBinding": "JSONRPC"}]}
    move_interfaces(card, "http://127.0.0.1:9000", "https://agent.example")
    assert card == {"supportedInterfaces": []}


async def test_a_seals_id_cannot_be_taken_for_an_option(identity):
    terms = {"audience": "a", "tenant": "t", "approver": "p", "authority": 1}
    for _ in range(20):
        assert json.loads(await issue_seal(identity, {"type": "t", "payload": 1}, **terms))["seal_id"].isalnum()


async def test_whatever_is_malformed_comes_before_an_unknown_algorithm(verifier):
    receipt = kit.with_signature(kit.receipt(), alg="other")
    assert (await verifier.verify(receipt)).reason == "UNSUPPORTED_ALGORITHM"
    changes = {"sig": 1}, {"signer_public_key": None}, {"pad": "x" * 2**20}
    for broken in (receipt | {"content_id": "x"}, *(kit.with_signature(receipt, **each) for each in changes)):
        assert (await verifier.verify(broken)).reason == "MALFORMED"
