"""The pure rules: which URL a did:web stands for, and which hosts may be dialled. Nothing here opens a socket."""

import pytest
from a2a_receipts.resolvers.addresses import is_internal_name, is_ip_literal, is_public

from a2a_receipts.did.web import WebDid, as_web


@pytest.mark.parametrize(
    ("did", "url"),
    [
        ("example.com", "example.com/.well-known/did.json"),
        ("example.com:user:alice", "example.com/user/alice/did.json"),
        ("example.com%3A3000", "example.com:3000/.well-known/did.json"),
        ("example.com%3a3000:user:alice", "example.com:3000/user/alice/did.json"),
        ("example.com:3000", "example.com/3000/did.json"),
        ("Example.COM%3A443:A%40b", "example.com/A%40b/did.json"),
    ],
)
def test_the_url(did, url):
    assert WebDid(f"did:web:{did}").url == f"https://{url}"


@pytest.mark.parametrize(
    "did",
    [
        *["", "a.example:", "a.example::b", "a..example", "a.example/b", "a.example%3A0", "a.example%3A65536"],
        *["user%40a.example", "a.example%2Fb", "a.example%23", "%5B%3A%3A1%5D", "a.example%3A1%3A2", "é.example"],
        *["a.example:..", "a.example:%2e%2E", "a.example:b%2Fc", "a.example:b%5Cc", "a.example:%0D%0A", "a.example\n"],
        pytest.param("a.example:" + "b" * 2048, id="too long"),
    ],
)
def test_what_names_no_proper_url(did):
    assert as_web(f"did:web:{did}") is None


@pytest.mark.parametrize(
    "address",
    [
        *["0.0.0.0", "127.0.0.1", "10.0.0.1", "172.16.0.1", "192.168.1.1", "169.254.1.1", "100.64.0.1", "198.18.0.1"],
        *["192.0.0.9", "192.0.2.1", "168.63.129.16", "224.0.0.1", "240.0.0.1", "255.255.255.255"],
        *["::", "::1", "fe80::1", "fe80::1%eth0", "fec0::1", "fd00::1", "ff0e::1", "2001:db8::1", "::ffff:10.0.0.1"],
        *["::10.0.0.1", "64:ff9b::10.0.0.1", "64:ff9b:1::1", "2002:a00:1::", "2001::1", "3fff::1"],
    ],
)
def test_addresses_that_are_not_public(address):
    assert not is_public(address)


@pytest.mark.parametrize("address", ["93.184.216.34", "172.32.0.1", "2606:2800:220:1::1", "64:ff9b::93.184.216.34"])
def test_addresses_that_are_public(address):
    assert is_public(address)


def test_ip_literals_in_every_spelling():
    assert all(map(is_ip_literal, ["1.2.3.4", "1.2", "16909060", "0X1020304", "01.02.03.04", "1.0x2", "::1"]))
    assert not any(map(is_ip_literal, ["a.example", "1.2.3.4.example", "0x.example", "a1"]))


def test_internal_names():
    assert all(map(is_internal_name, ["wiki", "a.localhost", "a.local", "a.b.INTERNAL", "a.home.arpa"]))
    assert not any(map(is_internal_name, ["a.example", "internal.example", "a.notlocal"]))
