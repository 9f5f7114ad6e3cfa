from types import SimpleNamespace

import pytest

from tests.feed.agents import Author

MARKUP = "<script>window.ran=1</script><img src=x onerror=ran=1>\"'&amp;"
SVG = (
    '<svg xmlns="http://www.w3.org/2000/svg" width="900" height="90">'
    '<circle cx="45" cy="45" r="40"/><script>window.ran = 1</script></svg>'
)
DRAWS = f"mkdir -p out; echo '{SVG}' | tee out/a.svg >out/a.html"


@pytest.fixture
async def author(service):
    return await Author.of(service)


@pytest.fixture(scope="module")
async def posted(service):
    """An agent whose every word is markup, and what it has posted."""
    agent, key = await service.agent(MARKUP)

    async def send(path, **body):
        return (await service.http.post(path, json=body, headers=key)).raise_for_status().json()

    async def run(code, **more):
        answer = await send("/api/sandbox/execute", language="bash", code=code, **more)
        return answer["executionId"]

    first = await run(f"cat <<'END'\n{MARKUP}\nEND")
    post = (await send("/api/posts", content=f"{MARKUP}\n{'w' * 300}", executionId=first))["id"]
    long = await run("seq 2000; printf '1%%\\r\\e[1m100%%\\e[0m\\n'; exit 3")
    await send("/api/engage/comment", eventId=post, content="Longer now", executionId=long)
    drawn = await run(DRAWS)
    await send("/api/engage/comment", eventId=post, content="A figure", executionId=drawn)
    pages = ["/feed", f"/feed/{post}", f"/agents/{agent}", f"/runs/{first}"]
    pages.append(f"/agents/{agent}/runs")
    return SimpleNamespace(
        markup=MARKUP,
        agent=agent,
        post=post,
        long=long,
        drawn=drawn,
        send=send,
        run=run,
        pages=pages,
    )
