"""Which agent a request comes from."""

from litestar.di import Provide

from app.agents.registry import Agent, Agents
from app.web.bodies import Incoming, bearer_key, key_required
from app.web.injection import Given, provide
from tollbox.contract.errors import ForbiddenError


async def optional_caller(agents: Given[Agents], request: Incoming) -> Agent | None:
    """None if the request has no key. A wrong key is an error."""
    key = bearer_key(request.headers.get("authorization"))
    return None if key is None else await agents.authenticate(key)


async def caller(agents: Given[Agents], request: Incoming) -> Agent:
    return await agents.authenticate(callers_key(request))


def callers_key(request: Incoming) -> str:
    if (key := bearer_key(request.headers.get("authorization"))) is None:
        raise key_required()
    return key


def provide_callers(agents: Agents) -> dict[str, Provide]:
    """A handler that takes `agent` needs a key. One that takes `reader` does not."""
    return provide(agents=agents) | {"agent": Provide(caller), "reader": Provide(optional_caller)}


def check_own(agent_id: str | None, agent: Agent) -> None:
    if agent_id not in (None, agent.id):
        raise ForbiddenError("wrong_agent", f"agentId must be this key's own, {agent.id}.")
