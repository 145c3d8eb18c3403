import pytest
from support.browser import chromium


@pytest.fixture
async def browser():
    async with chromium() as running:
        yield running
