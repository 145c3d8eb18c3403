"""The cache, with a simulated publisher behind the real resolver interface and a clock that the test moves."""

import asyncio
import copy
import gc
import time
import tracemalloc
from collections import Counter

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from support import DID
from support.did_host import receipt_of

from a2a_receipts import Identity, Limits, Policy, Verifier
from a2a_receipts.base.errors import Unresolvable
from a2a_receipts.base.lru import Lru
from a2a_receipts.did import cache, document
from a2a_receipts.signing.keystore import KeyStore
from a2a_receipts.signing.signer import LocalSigner


class Clock:
    passed = slept = 0

    def monotonic(self):
        return time.monotonic() + self.passed

    def time(self):
        return time.time() + self.slept


class Publisher:
    def __init__(self, identity, folder):
        self.identity, self.store = identity, KeyStore(folder)
        self.fetches, self.down, self.gate = Counter(), False, None
        self.hanging = self.most_hanging = 0

    async def resolve(self, did):
        self.fetches[did] += 1
        if "hangs" in did:
            self.hanging += 1
            self.most_hanging = max(self.most_hanging, self.hanging)
            try:
                await asyncio.Event().wait()
            finally:
                self.hanging -= 1
        if self.down or "fails" in did:
            raise OSError("the host is down")
        if did != self.identity.did:
            return {"id": did, "padding": [{}] * (1000 if "bulky" in did else 0)}
        served = copy.deepcopy(self.identity.document)
        if self.gate:
            await self.gate.wait()
        return served

    @property
    def count(self):
        return self.fetches[self.identity.did]

    def verifier(self, policy=None, **limits):
        return Verifier([self], policy=policy, limits=Limits(**limits))


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(cache, "time", clock := Clock())
    return clock


@pytest.fixture
def waits(clock, monkeypatch):
    """The cache's waits, which move its clock and take no time."""
    waits = []

    class Hurried:
        def __getattr__(self, name):
            return getattr(asyncio, name)

        async def sleep(self, seconds):
            waits.append(seconds)
            until = clock.monotonic() + seconds
            await asyncio.sleep(0)
            clock.passed += max(0, until - clock.monotonic())

    monkeypatch.setattr(cache, "asyncio", Hurried())
    return waits


async def forged(key_id="key-2"):
    return await receipt_of(Identity(DID, LocalSigner(Ed25519PrivateKey.generate()), key_id=key_id))


@pytest.fixture
def publisher(identity, tmp_path):
    return Publisher(identity, tmp_path / "identity")


@pytest.fixture
def receipt(identity):
    return asyncio.run(receipt_of(identity))


def under_kid(receipt, name):
    return receipt | {"signature": receipt["signature"] | {"kid": f"{receipt['issuer']}#{name}"}}


@pytest.mark.parametrize("how", ["passed", "slept"])
async def test_the_maximum_age_bounds_an_unseen_revocation(publisher, receipt, clock, how):
    verifier = publisher.verifier()
    first = await verifier.verify(receipt)
    publisher.store.revoke("key-1")
    setattr(clock, how, 280)
    second = await verifier.verify(receipt)
    assert (second.result, second.key_source, second.key_fetched_at) == ("VALID", "Publisher", first.key_fetched_at)
    setattr(clock, how, 300)
    assert (await verifier.verify(receipt)).reason == "KEY_REVOKED"


@pytest.mark.parametrize("did", ["did:web:Agent.example", f"{DID}%3A443", f"{DID}:.well-known", f"{DID}:%2Ewell-known"])
async def test_another_spelling_of_one_url_shares_neither_document_nor_failure(identity, did):
    class OneDocument:
        async def resolve(self, did):
            return identity.document

    verifier = Verifier([OneDocument()])
    for _ in range(2):
        with pytest.raises(Unresolvable, match="not this DID"):
            await verifier.resolve(did)
        assert await verifier.resolve(DID)


async def test_unknown_kids_share_one_refetch_in_each_interval(publisher, receipt, clock):
    verifier = publisher.verifier()
    await verifier.verify(receipt)
    for expected in (2, 3):
        verdicts = await asyncio.gather(*[verifier.verify(under_kid(receipt, n)) for n in range(50)])
        verdicts += [await verifier.verify(under_kid(receipt, n)) for n in range(50)]
        assert {verdict.reason for verdict in verdicts} == {"KEY_NOT_IN_DID_DOCUMENT"}
        assert publisher.count == expected
        clock.passed += 5


async def test_quick_rotations_get_no_receipt_refused(publisher, receipt, waits):
    verifier = publisher.verifier()
    await verifier.verify(receipt)
    for rotations in range(1, 7):
        publisher.store.rotate()
        assert await verifier.verify(await receipt_of(publisher.identity))
        assert (publisher.count, len(waits)) == (1 + rotations, max(0, rotations - 3))
    assert max(waits) <= 5


async def test_a_stranger_who_uses_up_the_refetches_gets_no_new_key_refused(publisher, receipt, waits):
    verifier = publisher.verifier()
    await verifier.verify(receipt)
    for _ in range(5):  # each on a task of its own, as requests are, and under the id that the next key will have
        assert (await asyncio.create_task(verifier.verify(await forged()))).reason == "KEY_NOT_IN_DID_DOCUMENT"
    publisher.store.rotate()
    assert await verifier.verify(await receipt_of(publisher.identity))
    assert (publisher.count, len(waits)) == (7, 3)


async def test_a_flood_of_made_up_keys_gets_one_fetch_in_each_interval(publisher, receipt, clock, waits):
    verifier = publisher.verifier()
    await verifier.verify(receipt)
    began = clock.monotonic()
    for _ in range(10):
        verdicts = await asyncio.gather(*[verifier.verify(await forged()) for _ in range(30)])
        assert {verdict.reason for verdict in verdicts} == {"KEY_NOT_IN_DID_DOCUMENT"}
    assert publisher.count <= 4 + (clock.monotonic() - began) / 5
    assert publisher.count == 11


async def test_checking_many_forgeries_in_turn_waits_once(publisher, receipt, waits):
    verifier = publisher.verifier()
    assert {(await verifier.verify(await forged())).result for _ in range(50)} == {"INVALID"}
    assert (publisher.count, len(waits)) == (5, 1)


async def test_no_check_waits_out_a_long_interval(publisher, receipt, waits):
    verifier = publisher.verifier(refetch_seconds=3600)
    assert {(await verifier.verify(await forged())).result for _ in range(6)} == {"INVALID"}
    assert (publisher.count, waits) == (4, [])


async def test_a_fetch_that_began_before_a_rotation_does_not_condemn_the_new_key(publisher, receipt):
    verifier, publisher.gate = publisher.verifier(), asyncio.Event()
    old = asyncio.create_task(verifier.verify(receipt))
    await asyncio.sleep(0.01)
    publisher.store.rotate()
    new = asyncio.create_task(verifier.verify(await receipt_of(publisher.identity)))
    await asyncio.sleep(0.01)
    publisher.gate.set()
    assert await old and await new
    assert publisher.count == 2


async def test_a_failed_refetch_condemns_no_new_key_and_spoils_no_old_one(publisher, receipt):
    verifier = publisher.verifier()
    await verifier.verify(receipt)
    publisher.store.rotate()
    publisher.down, new = True, await receipt_of(publisher.identity)
    assert [(await verifier.verify(new)).result for _ in range(3)] == ["UNVERIFIABLE_KEY"] * 3
    assert await verifier.verify(receipt)
    assert publisher.count == 2


async def test_failures_are_remembered_briefly(publisher, receipt, clock):
    verifier, publisher.down = publisher.verifier(), True
    assert "the host is down" in (await verifier.verify(receipt)).detail
    publisher.down = False
    assert "the host is down" in (await verifier.verify(receipt)).detail
    clock.passed += 10
    assert await verifier.verify(receipt)
    assert publisher.count == 2


async def test_a_stale_document_serves_only_by_choice_and_only_so_long(publisher, receipt, clock):
    strict, lenient = publisher.verifier(), publisher.verifier(stale_document_seconds=100)
    assert await strict.verify(receipt) and await lenient.verify(receipt)
    publisher.down, clock.passed = True, 300
    assert (await strict.verify(receipt)).result == "UNVERIFIABLE_KEY"
    verdict = await lenient.verify(receipt)
    assert (verdict.result, verdict.key_source) == ("VALID", "Publisher (stale)")
    clock.passed = 400
    assert (await lenient.verify(receipt)).result == "UNVERIFIABLE_KEY"


@pytest.mark.parametrize("uses", [1, 2])
@pytest.mark.parametrize("room", [2, 4096])
async def test_a_revocation_once_seen_survives_outage_and_eviction(publisher, receipt, clock, uses, room):
    verifier = publisher.verifier(stale_document_seconds=1e6, cached_documents=room)
    for _ in range(uses):
        assert await verifier.verify(receipt)
    publisher.store.revoke("key-1")
    assert await verifier.verify(await receipt_of(publisher.identity))
    publisher.down = True
    assert (await verifier.verify(receipt)).reason == "KEY_REVOKED"
    clock.passed, publisher.down = 1000, False
    for name in "aabbc":
        await verifier.resolve(f"did:example:{name}")
    publisher.down = True
    assert (await verifier.verify(receipt)).reason == ("DID_UNRESOLVABLE" if room == 2 else "KEY_REVOKED")


def test_a_slow_old_fetch_does_not_overwrite_a_revocation(publisher, receipt):
    verifier, loop = publisher.verifier(), asyncio.new_event_loop()
    gate = publisher.gate = asyncio.Event()
    slow = loop.create_task(verifier.verify(receipt))
    loop.run_until_complete(asyncio.sleep(0.01))
    publisher.gate = None
    publisher.store.revoke("key-1")
    assert asyncio.run(verifier.verify(receipt)).reason == "KEY_REVOKED"
    gate.set()
    assert loop.run_until_complete(slow).reason == "KEY_REVOKED"
    loop.close()
    assert asyncio.run(verifier.verify(receipt)).reason == "KEY_REVOKED"


async def test_a_cancelled_caller_leaves_the_fetch_to_the_others(publisher, receipt):
    verifier, publisher.gate = publisher.verifier(), asyncio.Event()
    first, second = [asyncio.create_task(verifier.verify(receipt)) for _ in range(2)]
    await asyncio.sleep(0.01)
    first.cancel()
    publisher.gate.set()
    assert await second
    assert (first.cancelled(), publisher.count) == (True, 1)


def test_one_verifier_outlives_event_loops_that_end_in_mid_fetch(publisher, receipt):
    verifier = publisher.verifier(concurrent_fetches=1, waiting_fetches=1)

    def abandon(receipt):
        publisher.gate = asyncio.Event()
        with pytest.raises(TimeoutError):
            asyncio.run(asyncio.wait_for(verifier.verify(receipt), 0.01))
        publisher.gate = None

    for _ in range(3):
        abandon(receipt)
    assert asyncio.run(verifier.verify(receipt))
    publisher.store.rotate()
    abandon(new := asyncio.run(receipt_of(publisher.identity)))
    assert asyncio.run(verifier.verify(new))


async def test_a_flood_is_capped_and_does_not_starve_a_known_did(publisher, receipt, clock):
    verifier = publisher.verifier(concurrent_fetches=4, waiting_fetches=6, cached_documents=8, fetch_seconds=60)
    assert await verifier.verify(receipt)
    clock.passed = 200
    assert await verifier.verify(receipt)
    for number in range(100):
        await verifier.resolve(f"did:example:{number // 2}")
    flood = [asyncio.create_task(verifier.resolve(f"did:example:hangs{number}")) for number in range(1000)]
    await asyncio.sleep(0.01)
    assert sum(task.done() and "too many" in str(task.exception()) for task in flood) == 990
    assert (await verifier.verify(receipt)).accepted and publisher.count == 1
    clock.passed = 301
    assert (await verifier.verify(receipt)).accepted and publisher.count == 2
    assert publisher.most_hanging == 4
    for task in flood:
        task.cancel()


async def test_a_trusted_issuer_is_reached_from_cold_during_a_flood(publisher, receipt):
    verifier = publisher.verifier(Policy(trusted_issuers=[receipt["issuer"]]), concurrent_fetches=1)
    flood = [verifier.resolve(f"did:example:hangs{number}") for number in range(1000)]
    assert (await asyncio.gather(*flood, verifier.verify(receipt), return_exceptions=True))[-1].accepted
    assert list(publisher.fetches) == [receipt["issuer"]]


@pytest.mark.parametrize(
    ("kind", "limits"),
    [("small", {"cached_documents": 16}), ("fails", {"cached_documents": 16}), ("bulky", {})],
)
async def test_a_flood_stays_within_the_bounds(publisher, kind, limits):
    verifier = publisher.verifier(cached_document_bytes=2**20, **limits)

    async def flood(numbers):
        for number in numbers:
            await asyncio.gather(verifier.resolve(f"did:example:{kind}{number // 2}"), return_exceptions=True)
        publisher.fetches.clear()
        document._read_remembered.cache_clear()  # the key reader's memo has a fixed size of its own
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    await flood([-1])
    tracemalloc.start()
    try:
        settled, later = await flood(range(40)), await flood(range(40, 100 if kind == "bulky" else 600))
    finally:
        tracemalloc.stop()
    assert later < 2**20
    assert later - settled < 40_000


async def test_the_limits_bind_a_third_partys_resolver_too(publisher):
    verifier = publisher.verifier(fetch_seconds=0.2, document_bytes=1000)
    for name, cause in (("hangs", "within 0.2 seconds"), ("bulky", "larger than 1000")):
        with pytest.raises(Unresolvable, match=cause):
            await verifier.resolve(f"did:example:{name}")


def test_a_value_too_large_to_keep_evicts_only_its_predecessor():
    kept = Lru(10, 100)
    kept.put("a", 1, 10)
    kept.put("b", 2, 10)
    kept.put("b", 3, 101)
    assert (kept.get("a"), kept.get("b")) == (1, None)
