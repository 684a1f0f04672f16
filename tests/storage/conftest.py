import pytest

from tests.support.backends import SIDES, Side


@pytest.fixture(params=SIDES)
async def side(request, tmp_path):
    async with Side(request.param, tmp_path) as opened:
        yield opened
