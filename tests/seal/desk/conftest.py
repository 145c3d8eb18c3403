import time

import pytest
from support.sealing import sealing_scene


@pytest.fixture
async def office(tmp_path, identity, monkeypatch):
    pytest.importorskip("webauthn")
    from support.desks import Office

    async with sealing_scene(tmp_path, identity) as scene:
        yield await Office(scene, monkeypatch).open()


@pytest.fixture
def later(monkeypatch):
    """Moves the clock on."""

    def by(seconds):
        now = time.time
        monkeypatch.setattr(time, "time", lambda: now() + seconds)

    return by
