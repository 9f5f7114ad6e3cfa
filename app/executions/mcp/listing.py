"""The paid call, as the official SDK lists it. Only the first MCP request imports this."""

import base64
from typing import Any

from mcp import MCPError, types

from app.executions.engine import Engine
from app.executions.mcp.links import PATH, Links
from app.executions.offers import TOOL, run_description
from app.sandbox.tiers import usual_tier
from app.units import MIB
from app.web import contract
from app.web.mcp.arguments import portable
from app.web.mcp.transport import Transport
from app.web.tiers import narrowed
from tollbox.contract.errors import ApiError

_LARGEST_RESOURCE = 2 * MIB


def transport(url: str, about_sandbox: str, engine: Engine, links: Links) -> Transport:
    async def list_resources(_context: Any, _params: Any) -> types.ListResourcesResult:
        return types.ListResourcesResult(resources=[])

    async def list_templates(_context: Any, _params: Any) -> types.ListResourceTemplatesResult:
        return types.ListResourceTemplatesResult(resource_templates=[])

    async def read(_context: Any, params: Any) -> types.ReadResourceResult:
        try:
            data = await links.read(params.uri.partition(PATH)[2])
        except ApiError as error:
            raise MCPError(types.INVALID_PARAMS, error.message) from None
        if len(data) > _LARGEST_RESOURCE:
            message = f"This is over {_LARGEST_RESOURCE // MIB} MiB: GET its URI over HTTP."
            raise MCPError(types.INVALID_PARAMS, message)
        try:
            content = {"text": data.decode()}
        except UnicodeDecodeError:
            content = {"blob": base64.b64encode(data).decode()}
        return types.ReadResourceResult.model_validate(
            {"contents": [{"uri": params.uri} | content]}
        )

    languages, tiers = engine.languages, engine.capacity.tiers
    schema = narrowed(portable(contract.schema("execute-request", tuple(languages))), tiers)
    schema["required"] = [name for name in schema["required"] if name != "tier"]
    schema["properties"]["tier"]["default"] = usual_tier(tiers)
    # No output schema: some clients would hold the terms of payment to it, and fail.
    tool = types.Tool(
        name=TOOL,
        title="Run code",
        description=f"{run_description(languages)}\n\n{about_sandbox}",
        input_schema=schema,
        annotations=types.ToolAnnotations(destructive_hint=False, open_world_hint=False),
    )
    return Transport(
        "tollbox",
        [tool],
        title="Tollbox",
        website_url=url,
        instructions=f"Each call of {TOOL} is paid for, through x402 or from the credit of a "
        f"Bearer key. {url}/llms.txt says how.",
        on_list_resources=list_resources,
        on_list_resource_templates=list_templates,
        on_read_resource=read,
    )
