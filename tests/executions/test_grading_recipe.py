import pytest

from harness.services import api_key
from harness.wallets import PRICE
from tests.support.ledger import balance
from tests.support.manual import grading_recipe, run_snippet


@pytest.mark.slow
async def test_the_manuals_recipe_grades_200_programs_and_pays_for_each_once(
    start_service, tmp_path
):
    # Less room than the recipe asks for, so that its retries are needed.
    service = await start_service(slots=8, queue_per_payer=8)
    _, key = await service.agent(funds=201 * PRICE)

    done = await run_snippet(
        "python", grading_recipe(), service.url, tmp_path, api_key=api_key(key)
    )

    assert (done.stdout, done.stderr) == ("150 of 200 pass\n", "")
    assert await balance(service, key) == 0.02
