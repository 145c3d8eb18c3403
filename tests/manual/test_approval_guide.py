"""The example on the gate's page. tests/seal/desk/test_setting_up.py follows the guide itself."""

import pytest
from support import doc_example
from support.sealing import REFUND, sealing_scene

from a2a_receipts.seal import Blocked


async def test_the_gate_as_a_library_call(tmp_path, identity, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(doc_example("test_the_gate_as_a_library_call"), example := {})
    refunded = []

    async def refund(action):
        refunded.append(action)
        return "done"

    async with sealing_scene(tmp_path, identity) as scene:
        scene.settings()
        seals = [await scene.approve()]
        assert await example["refund_if_approved"](REFUND, seals, refund) == "done"
        with pytest.raises(Blocked, match="ALREADY_USED"):
            await example["refund_if_approved"](REFUND, seals, refund)
    assert refunded == [REFUND]
