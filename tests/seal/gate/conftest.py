import pytest
from support.sealing import sealing_scene


@pytest.fixture
async def scene(tmp_path, identity):
    """Everything but the gate."""
    async with sealing_scene(tmp_path, identity) as opened:
        yield opened


@pytest.fixture
async def gated(scene):
    return await scene.start()
