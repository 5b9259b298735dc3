import pytest

from fantail_sandbox.door import open_door


@pytest.fixture
async def door(sandbox):
    async with open_door(sandbox.control_plane) as opened:
        yield opened
