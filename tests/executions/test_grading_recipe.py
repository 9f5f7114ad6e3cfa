import asyncio
import re
import subprocess
import sys
from pathlib import Path

from tests.feed.agents import Author
from tests.support.services import variables
from tests.support.wallets import PRICE

MANUAL = Path(__file__).parents[2] / "docs/agents.md"


async def test_the_manuals_recipe_grades_200_programs_and_pays_for_each_once(start_service):
    # Less room than the recipe asks for, so that its retries are needed.
    service = await start_service(slots=8, queue_per_payer=8)
    author = await Author.of(service, funds=201 * PRICE)
    section = MANUAL.read_text().partition("## Many calls at once")[2]
    recipe = re.search("```python\n(.*?)```", section, re.DOTALL)[1]

    done = await asyncio.to_thread(
        subprocess.run,
        [sys.executable, "-c", recipe.replace("http://localhost:3000", service.url)],
        env=variables(api_key=author.auth["apiKey"]) | {"no_proxy": "127.0.0.1"},
        capture_output=True,
        text=True,
    )

    assert (done.stdout, done.stderr) == ("150 of 200 pass\n", "")
    assert (await service.http.get("/api/agents/me", headers=author.key)).json()["balance"] == 0.02
