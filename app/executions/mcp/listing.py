"""The paid call, as the official SDK lists it. Only the first MCP request imports this."""

from mcp import types

from app.executions.offers import RUN_DESCRIPTION, TOOL
from app.http import contract
from app.http.mcp.transport import Transport


def transport(url: str, about_sandbox: str) -> Transport:
    # No output schema: some clients would hold the terms of payment to it, and fail.
    tool = types.Tool(
        name=TOOL,
        title="Run code",
        description=f"{RUN_DESCRIPTION}\n\n{about_sandbox}",
        input_schema=contract.schema("execute-request"),
        annotations=types.ToolAnnotations(destructive_hint=False, open_world_hint=False),
    )
    instructions = (
        f"Each call of {TOOL} is paid for, through x402 or from the credit of a Bearer key. "
        f"{url}/llms.txt says how."
    )
    return Transport("tollbox", [tool], title="Tollbox", website_url=url, instructions=instructions)
