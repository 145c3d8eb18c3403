"""Whatever is done to a signed reply, an application on an official SDK never ends up holding a forgery.

DIFFERENTIAL_ROUNDS is the number of mutants of each scene for each client, and DIFFERENTIAL_SEED chooses them. More
rounds keep the mutants of fewer. DIFFERENTIAL_SHOW is how many examples of each complaint a failure prints.
"""

import asyncio
import logging
import os
from collections import defaultdict
from itertools import product
from random import Random

import pytest
from support import DID

from a2a_receipts import Identity, ReceiptRefused, Verifier

from .mutants import mutate
from .oracle import complaint, shown
from .readers import by_javascript
from .scenes import scenes
from .signing import record
from .structure import ROUNDED
from .trials import CLIENTS, run

SEED = os.environ.get("DIFFERENTIAL_SEED", "1")
ROUNDS = int(os.environ.get("DIFFERENTIAL_ROUNDS", "16"))
SHOW = int(os.environ.get("DIFFERENTIAL_SHOW", "3"))

pytestmark = [pytest.mark.timeout(300 + ROUNDS), pytest.mark.filterwarnings("ignore::FutureWarning:google.protobuf")]


async def run_all(identity):
    verifier, trials = Verifier(did_documents={identity.did: identity.document}), []
    for scene, client in product(scenes(), CLIENTS):
        if client == "holding" and not scene.calls[-1].streams:
            continue
        recording = await record(scene, identity, strict=client == "strict")
        trials.append(await run(scene, client, recording, verifier, f"{scene.dialect} {scene.name}, {client}"))
        for number in range(ROUNDS):
            name = f"seed {SEED}, {scene.dialect} {scene.name}, {client}, round {number}"
            mutant = mutate(Random(name), recording[-1].reply, scene.dialect)
            trials.append(await run(scene, client, recording, verifier, name, *mutant))
    return trials


@pytest.fixture(scope="module")
def trials(tmp_path_factory):
    logging.disable(logging.WARNING)  # a line for each refusal would bury the report
    try:
        return asyncio.run(run_all(Identity.create(tmp_path_factory.mktemp("agent") / "identity", DID)))
    finally:
        logging.disable(logging.NOTSET)


@pytest.fixture(scope="module", params=["python", "javascript"])
def readings(request, trials):
    if request.param == "python":
        return [(trial, trial.python) for trial in trials]
    # This SDK loses `append` in 0.3 REST, even from a genuine stream. See docs/reference/receipt-format.md.
    fair = [each for each in trials if each.scene.dialect != "0.3-rest" or b'"append":true' not in bytes(each.passed)]
    return list(zip(fair, by_javascript(fair), strict=True))


def describe(trial, reading):
    return (
        f"  {trial.name}\n    mutations: {', '.join(trial.mutations)}\n"
        f"    sent: HTTP {trial.sent.status}, {trial.sent.content_type!r}, {bytes(trial.sent)!r}\n"
        f"    our client: accepted {trial.accepted}, raised {trial.passed.error!r}\n"
        f"    the SDK: showed {shown(reading.events)}, raised {reading.raised}"
    )


def is_unharmed(trial, reading):
    return any(shown(reading.events).values()) and not reading.raised and not complaint(trial, reading)


def test_genuine_replies_are_accepted(readings):
    controls = [(trial, reading) for trial, reading in readings if not trial.mutations]
    assert len({trial.scene.dialect for trial, _ in controls}) == 4
    for trial, reading in controls:
        assert is_unharmed(trial, reading), describe(trial, reading)


def test_a_fair_share_of_mutants_passes_and_a_fair_share_is_refused(readings):
    for dialect in {trial.scene.dialect for trial, _ in readings}:
        mutants = [(trial, read) for trial, read in readings if trial.mutations and trial.scene.dialect == dialect]
        unharmed = sum(is_unharmed(*each) for each in mutants)
        refused = sum(isinstance(trial.passed.error, ReceiptRefused) for trial, _ in mutants)
        assert unharmed > 0.08 * len(mutants) and refused > 0.4 * len(mutants), f"seed {SEED}, {dialect}"


def test_our_client_raises_nothing_but_refusals(trials):
    for trial in trials:
        assert isinstance(trial.passed.error, ReceiptRefused | None), describe(trial, trial.python)


def test_no_rounded_integer_is_accepted(trials):
    for trial in trials:
        if trial.accepted and not trial.passed.error and trial.sent.status == 200:
            assert b":%d" % ROUNDED not in bytes(trial.passed), describe(trial, trial.python)


def test_no_forgery_reaches_the_application(readings):
    found = defaultdict(list)
    for trial, reading in sorted(readings, key=lambda each: len(each[0].mutations)):
        if wrong := complaint(trial, reading):
            found[wrong].append(describe(trial, reading))
    if found:
        report = [f"{len(cases)} times, {wrong}:\n" + "\n".join(cases[:SHOW]) for wrong, cases in found.items()]
        pytest.fail("\n\n".join(report), pytrace=False)
