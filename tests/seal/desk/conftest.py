import pytest
from support.sealing import sealing_scene


@pytest.fixture
async def office(tmp_path, identity, monkeypatch):
    pytest.importorskip("webauthn")
    from support.desks import Office

    async with sealing_scene(tmp_path, identity) as scene:
        yield await Office(scene, monkeypatch).open()
