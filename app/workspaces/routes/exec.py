"""/exec, with its sessions and jobs."""

import asyncio
from typing import Any

import msgspec
from litestar import delete, get, post
from litestar.handlers import BaseRouteHandler
from litestar.params import FromPath
from litestar.types import ASGIApp, Receive, Scope, Send
from msgspec.structs import replace

from app.sandbox.output import Output
from app.web import replies, streams
from app.web.bodies import LARGE_BODY, Incoming, ignored, read_message, read_object
from app.workspaces import dispatch, run_tools, shells
from app.workspaces.kept_results import KeptResults
from app.workspaces.process import Controls
from app.workspaces.routes.context import context_of
from app.workspaces.routes.shell import shell
from app.workspaces.tools import Tool, use_tool
from tollbox.contract.commands import CommandRequest, CommandResult, JobState

_KEPT = KeptResults()


@post("/exec", status_code=200)
async def execute(request: Incoming) -> ASGIApp:
    workspace = context_of(request).workspace
    asked = await read_message(request, CommandRequest, LARGE_BODY, workspace.languages)

    async def run(controls: Controls | None = None) -> CommandResult | JobState:
        answer = await dispatch.run(workspace, asked, controls)
        return replace(answer, ignored_fields=ignored(request))

    events = None if asked.background else streams.EventStream.if_asked(request)
    if events is None:
        return replies.as_json(await run())
    controls = Controls(Output(workspace.tier.output, events.on_output))

    async def encoded() -> bytes:
        return msgspec.json.encode(await run(controls))

    running = asyncio.create_task(encoded())
    if name := request.headers.get("x-result-id"):
        _KEPT.keep(workspace.id, name, running)
    await controls.until_started(running)

    async def stream(scope: Scope, receive: Receive, send: Send) -> None:
        await events.follow(send, {}, running, b"started")
        if error := running.exception():
            await events.end(
                send, "error", msgspec.json.encode(replies.as_api_error(error).describe())
            )
        else:
            await events.end(send, "result", running.result())

    return stream


@get("/exec/results/{name:str}")
async def read_result(request: Incoming, name: FromPath[str]) -> ASGIApp:
    return replies.Reply(200, await _KEPT.find(context_of(request).workspace.id, name))


async def as_tool(request: Incoming, tool: Tool, **given: Any) -> dict[str, Any]:
    """A route does what its MCP tool does, with the query and the body as arguments."""
    arguments = {**request.query_params, **(await read_object(request, LARGE_BODY) or {}), **given}
    return await use_tool(context_of(request).workspace, tool, arguments)


@get("/exec/sessions")
async def list_sessions(request: Incoming) -> dict[str, Any]:
    return await as_tool(request, run_tools.list_sessions)


@delete("/exec/sessions/{name:str}", status_code=200)
async def reset_session(request: Incoming, name: FromPath[str]) -> dict[str, Any]:
    return await as_tool(request, run_tools.reset_session, session=name)


@get("/exec/jobs")
async def list_jobs(request: Incoming) -> dict[str, Any]:
    return await as_tool(request, run_tools.list_jobs)


@get("/exec/jobs/{job:str}")
async def read_job(request: Incoming, job: FromPath[str]) -> dict[str, Any]:
    return await as_tool(request, run_tools.read_job, jobId=job)


@post("/exec/jobs/{job:str}/stdin", status_code=200)
async def write_job(request: Incoming, job: FromPath[str]) -> dict[str, Any]:
    return await as_tool(request, run_tools.write_job, jobId=job)


@delete("/exec/jobs/{job:str}", status_code=200)
async def kill_job(request: Incoming, job: FromPath[str]) -> dict[str, Any]:
    return await as_tool(request, run_tools.kill_job, jobId=job)


@get("/exec/shells")
async def list_shells(request: Incoming) -> dict[str, Any]:
    return {"shells": (await context_of(request).workspace.shells()).shells}


@delete("/exec/shells/{name:str}", status_code=200)
async def end_shell(request: Incoming, name: FromPath[str]) -> dict[str, Any]:
    await shells.end(context_of(request).workspace, name)
    return {"success": True}


ROUTES: list[BaseRouteHandler] = [
    *(execute, read_result, shell, list_sessions, reset_session),
    *(list_jobs, read_job, write_job, kill_job, list_shells, end_shell),
]
