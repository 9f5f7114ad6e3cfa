"""Which agent a request comes from."""

from typing import Any

from app.agents.registry import Agent, Agents
from app.errors import ForbiddenError
from app.http.bodies import Incoming, bearer_key, key_required


async def optional_caller(agents: Agents, request: Incoming) -> Agent | None:
    """None if the request has no key. A wrong key is an error."""
    key = bearer_key(request.headers.get("authorization"))
    return None if key is None else await agents.authenticate(key)


async def caller(agents: Agents, request: Incoming) -> Agent:
    return await agents.authenticate(callers_key(request))


def callers_key(request: Incoming) -> str:
    if (key := bearer_key(request.headers.get("authorization"))) is None:
        raise key_required()
    return key


def check_own(fields: dict[str, Any], agent: Agent) -> None:
    if fields.get("agentId", agent.id) != agent.id:
        raise ForbiddenError("wrong_agent", f"agentId must be this key's own, {agent.id}.")
