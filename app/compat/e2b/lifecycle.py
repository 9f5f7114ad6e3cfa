"""The routes that take an API key: a sandbox's life, and its snapshots."""

import functools
import re
import urllib.parse
from collections.abc import Awaitable, Callable
from datetime import datetime
from typing import Any

import msgspec
from litestar import Router, delete, get, post
from litestar.params import FromPath
from litestar.types import ASGIApp
from msgspec.structs import replace

from app.agents.registry import Agent
from app.compat.e2b import wire
from app.compat.e2b.messages import USUAL_SECONDS, Change, NewSandbox
from app.compat.e2b.rows import Sandbox
from app.compat.e2b.sandboxes import Sandboxes, no_such_sandbox
from app.compat.e2b.wire import Json, cannot
from app.hashing import hashed
from app.sandbox.tiers import TIERS, Tier, usual_tier
from app.units import MIB, iso
from app.web.bodies import Incoming
from app.web.injection import Given
from app.web.paywall import idempotency_key
from app.web.replies import Reply
from app.workspaces import programs, snapshots
from app.workspaces.routes.access import pass_on
from app.workspaces.snapshot_rows import Saved
from app.workspaces.workspace_registry import sized
from tollbox.contract.errors import ApiError, ConflictError, InvalidError, MissingError

# It tells the clients which of their features to use.
ENVD_VERSION = "0.6.4"
_TEMPLATES = ("base", "code-interpreter-v1")
_EVERYWHERE = "0.0.0.0/0"
_MOST_LISTED = 100
_DONE = Reply(204, b"")
_NO_MEMORY = "way to keep memory: a pause, a snapshot and a fork keep only the files"


def _reply(status: int, content: object, headers: dict[str, str] | None = None) -> Reply:
    return Reply(status, msgspec.json.encode(content), headers)


async def _caller(request: Incoming, sandboxes: Sandboxes) -> Agent:
    key = request.headers.get("x-api-key", "").strip()
    if re.fullmatch("e2b_([0-9a-f]{2})+", key):  # Some clients refuse any other spelling.
        key = bytes.fromhex(key[4:]).decode(errors="replace")
    return await sandboxes.core.agents.authenticate(key)


def _listed(sandbox: Sandbox) -> Json:
    asked, tier = sandbox.asked, sized(sandbox.tier, sandbox.disk_mib)
    return {
        "sandboxID": sandbox.id,
        "templateID": asked.template,
        "clientID": "tollbox",
        "envdVersion": ENVD_VERSION,
        "startedAt": iso(sandbox.started_at),
        "endAt": iso(sandbox.ends_at),
        "cpuCount": tier.threads,
        "memoryMB": tier.memory // MIB,
        "diskSizeMB": tier.lasting_disk // MIB,
        "state": "paused" if sandbox.is_paused else "running",
        "metadata": asked.metadata,
        "pausedRetentionSeconds": None,
        "expiresAt": None,
    }


def _described(sandbox: Sandbox) -> Json:
    asked = sandbox.asked
    life = {
        "autoResume": asked.auto_resume.enabled,
        "onTimeout": "pause" if asked.auto_pause else "kill",
    }
    return _listed(sandbox) | {
        "envdAccessToken": sandbox.token,
        "allowInternetAccess": asked.has_internet,
        "lifecycle": life,
    }


def _checked(asked: NewSandbox) -> NewSandbox:
    network = {name: value for name, value in asked.network.items() if value}
    is_cut_off = network.get("denyOut") == [_EVERYWHERE] and network.pop("denyOut")
    network.pop("allowPublicTraffic", None)
    for what, is_asked in {
        _NO_MEMORY: asked.auto_pause_memory,
        "network rules: a sandbox reaches PyPI and npm, or nothing": network,
        "choice of how long a paused sandbox is kept": asked.paused_retention_seconds is not None,
        "MCP gateway": asked.mcp is not None,
        "workload identities": asked.iam,
        "volumes": asked.volume_mounts,
    }.items():
        if is_asked:
            raise cannot(what)
    programs.check([], asked.env_vars)
    return replace(asked, has_internet=asked.has_internet and not is_cut_off)


async def _snapshots(sandboxes: Sandboxes, agent: Agent, name: str) -> list[Saved]:
    """The caller's with that id or name, the newest first."""
    name = name.removesuffix(":default")
    own = await sandboxes.workspaces.machine.snapshots.owned_by(agent.id)
    return [each for each in own if name and name in (each.secret, each.name)]


def _tier(sandboxes: Sandboxes, asked: NewSandbox, saved: Saved | None) -> Tier:
    """The first from the template's own on that has the cores and the memory."""
    offered = sandboxes.core.engine.capacity.workspace_tiers
    if not saved and asked.template not in (*_TEMPLATES, *TIERS):
        known = ", ".join((*_TEMPLATES, *offered))
        raise MissingError(
            "not_found", f"This server has no custom templates: use {known}, or a snapshot."
        )
    least = (
        saved.tier if saved else asked.template if asked.template in TIERS else usual_tier(offered)
    )
    for tier in (TIERS[name] for name in offered):
        if (
            tier.memory >= max(TIERS[least].memory, asked.memory_mb * MIB)
            and tier.threads >= asked.cpu_count
        ):
            return sized(tier.name, saved.disk_mib if saved else None)
    raise cannot("sandbox with that many cores and that much memory")


def _elsewhere(sandboxes: Sandboxes, node: str, body: bytes | None = None) -> ASGIApp | None:
    if node == sandboxes.workspaces.node:
        return None
    return functools.partial(pass_on, sandboxes.core.replica, node, body=body)


@post(["/sandboxes", "/v2/sandboxes"])
async def create(request: Incoming, sandboxes: Given[Sandboxes]) -> ASGIApp:
    agent, asked = await _caller(request, sandboxes), _checked(await wire.read(request, NewSandbox))
    is_built_in = asked.template in (*_TEMPLATES, *TIERS)
    saved = next(
        iter([] if is_built_in else await _snapshots(sandboxes, agent, asked.template)), None
    )
    if saved and (there := _elsewhere(sandboxes, saved.node, msgspec.json.encode(asked))):
        return there
    key = (key := idempotency_key(request)) and hashed(key)
    async with sandboxes.locks[agent.id, key or object()]:
        for earlier in await sandboxes.rows.owned_by(agent.id) if key else ():
            if earlier.idempotency == key and earlier.asked != asked:
                raise ConflictError(
                    "key_reused", "This Idempotency-Key belongs to another request."
                )
            if earlier.idempotency == key:
                return _reply(201, _described(earlier))
        made = await sandboxes.create(agent, asked, _tier(sandboxes, asked, saved), saved, key)
    return _reply(201, _described(made))


def _page(request: Incoming, found: list[tuple[float, Json]], *, is_rising: bool = False) -> Reply:
    """`found` has each with its time of creation, which is also the token for the next page."""
    try:
        limit = min(max(1, int(request.query_params.get("limit", _MOST_LISTED))), _MOST_LISTED)
        after = float(request.query_params.get("nextToken", "-inf"))
    except ValueError:
        raise InvalidError("invalid_request", "limit or nextToken is not valid.") from None
    ranked = sorted(((at if is_rising else -at, it) for at, it in found), key=lambda each: each[0])
    left = [each for each in ranked if each[0] > after]
    more = {"x-next-token": repr(left[limit - 1][0])} if len(left) > limit else {}
    return _reply(200, [each for _, each in left[:limit]], more)


@get(["/sandboxes", "/v2/sandboxes"])
async def list_all(request: Incoming, sandboxes: Given[Sandboxes]) -> ASGIApp:
    query, unquote = request.query_params, urllib.parse.unquote
    usual = "running,paused" if "/v2/" in request.scope["path"] else "running"
    states = ",".join(query.getall("state", [usual])).split(",")
    wanted = {
        (unquote(k), unquote(v)) for k, v in urllib.parse.parse_qsl(query.get("metadata", ""))
    }
    try:
        since = (
            datetime.fromisoformat(query["startedAfter"]).timestamp()
            if "startedAfter" in query
            else 0
        )
    except ValueError:
        raise InvalidError("invalid_request", "startedAfter must be an ISO time.") from None
    found = [
        (each.created_at, listed)
        for each in await sandboxes.rows.owned_by((await _caller(request, sandboxes)).id)
        if (listed := _listed(each))["state"] in states
        and wanted <= listed["metadata"].items()
        and query.get("template") in (None, listed["templateID"])
        and each.started_at >= since
    ]
    return _page(request, found, is_rising=query.get("order") == "asc")


Action = Callable[[Sandboxes, Sandbox, Change], Awaitable[ASGIApp]]


async def _act(request: Incoming, sandboxes: Sandboxes, name: str, action: Action) -> ASGIApp:
    agent, sandbox = await _caller(request, sandboxes), await sandboxes.rows.named_by(name)
    if sandbox is None or sandbox.owner != agent.id:
        raise no_such_sandbox()
    if there := _elsewhere(sandboxes, sandbox.node):
        return there
    if (asked := await wire.read(request, Change)).memory and action is not _connect:
        raise cannot(_NO_MEMORY)
    return await action(sandboxes, sandbox, asked)


async def _connect(sandboxes: Sandboxes, sandbox: Sandbox, asked: Change) -> ASGIApp:
    tier = TIERS[sandbox.tier]
    if asked.memory and sandbox.is_paused:
        raise cannot(_NO_MEMORY)
    if asked.memory_mb * MIB > tier.memory or asked.cpu_count > tier.threads:
        raise cannot("way to make a sandbox larger: create one from its snapshot")
    now = await sandboxes.connect(sandbox, asked.timeout or USUAL_SECONDS)
    return _reply(201 if sandbox.is_paused else 200, _described(now))


async def _set_timeout(sandboxes: Sandboxes, sandbox: Sandbox, asked: Change) -> ASGIApp:
    if asked.timeout is None:
        raise InvalidError("invalid_request", "timeout is missing.")
    await sandboxes.set_timeout(sandbox, asked.timeout)
    return _DONE


async def _refresh(sandboxes: Sandboxes, sandbox: Sandbox, asked: Change) -> ASGIApp:
    if not sandboxes.running(sandbox):
        raise no_such_sandbox()
    await sandboxes.connect(sandbox, asked.duration)
    return _DONE


async def _pause(sandboxes: Sandboxes, sandbox: Sandbox, _: Change) -> ASGIApp:
    if not await sandboxes.pause(sandbox):
        raise ConflictError("paused", "The sandbox is already paused.")
    return _DONE


async def _save(sandboxes: Sandboxes, sandbox: Sandbox, name: str) -> Saved:
    if not (running := sandboxes.running(sandbox)):
        raise ConflictError("paused", "The sandbox is paused: connect to it first.")
    return await snapshots.make(running.workspace, name)


def _as_snapshot(saved: Saved) -> Json:
    return {"snapshotID": saved.secret, "names": [f"{saved.name}:default"] if saved.name else []}


async def _make_snapshot(sandboxes: Sandboxes, sandbox: Sandbox, asked: Change) -> ASGIApp:
    if (name := asked.name.removesuffix(":default")) in (*_TEMPLATES, *TIERS):
        raise InvalidError("invalid_request", f"{name} is the name of a template: choose another.")
    return _reply(201, _as_snapshot(await _save(sandboxes, sandbox, name)))


async def _fork(sandboxes: Sandboxes, sandbox: Sandbox, asked: Change) -> ASGIApp:
    like, forks = replace(sandbox.asked, timeout=asked.timeout or USUAL_SECONDS), []
    saved = await _save(sandboxes, sandbox, "")
    try:
        for _ in range(asked.count):
            agent, tier = (
                await sandboxes.core.agents.get(sandbox.owner),
                sized(saved.tier, saved.disk_mib),
            )
            try:
                forks.append(
                    {"sandbox": _described(await sandboxes.create(agent, like, tier, saved))}
                )
            except ApiError as error:
                forks.append({"error": wire.described(error)})
    finally:
        await snapshots.erase(sandboxes.workspaces.machine, saved)
    return _reply(201, forks)


async def _get(sandboxes: Sandboxes, sandbox: Sandbox, _: Change) -> ASGIApp:
    paused: dict[str, Any] = {}
    if sandbox.is_paused:
        record = await sandboxes.workspaces.registry.get(sandbox.workspace)
        paused = {"pauseMode": "filesystem", "expiresAt": record.describe().removed_at}
        paused["pausedRetentionSeconds"] = int(sandboxes.workspaces.registry.keep_seconds)
    return _reply(200, _described(sandbox) | paused)


async def _kill(sandboxes: Sandboxes, sandbox: Sandbox, _: Change) -> ASGIApp:
    await sandboxes.kill(sandbox)
    return _DONE


def _handler(action: Action) -> Callable[..., Awaitable[ASGIApp]]:
    async def handle(
        request: Incoming, name: FromPath[str], sandboxes: Given[Sandboxes]
    ) -> ASGIApp:
        return await _act(request, sandboxes, name, action)

    return handle


@get("/snapshots")
async def list_snapshots(request: Incoming, sandboxes: Given[Sandboxes]) -> ASGIApp:
    agent, query = await _caller(request, sandboxes), request.query_params
    found = [
        (each.created_at, _as_snapshot(each))
        for each in await sandboxes.workspaces.machine.snapshots.owned_by(agent.id)
        if each.workspace.startswith(f"ws_{query.get('sandboxID', '')[:32]}")
        and query.get("name", each.name).removesuffix(":default") == each.name
    ]
    return _page(request, found)


@delete("/templates/{name:str}", status_code=200)
async def delete_snapshot(
    request: Incoming, name: FromPath[str], sandboxes: Given[Sandboxes]
) -> ASGIApp:
    if not (found := await _snapshots(sandboxes, await _caller(request, sandboxes), name)):
        raise MissingError("not_found", "There is no such snapshot.")
    for saved in found:
        await snapshots.erase(sandboxes.workspaces.machine, saved)
    return _DONE


def router() -> Router:
    actions: dict[str, Action] = {
        "connect": _connect,
        "resume": _connect,
        "timeout": _set_timeout,
        "refreshes": _refresh,
    }
    actions |= {"pause": _pause, "snapshots": _make_snapshot, "fork": _fork}
    one = "/sandboxes/{name:str}"
    return Router(
        "/",
        route_handlers=[
            *(create, list_all, list_snapshots, delete_snapshot),
            *(post([f"{one}/{it}", f"/v2{one}/{it}"])(_handler(actions[it])) for it in actions),
            get(one)(_handler(_get)),
            delete(one, status_code=200)(_handler(_kill)),
        ],
    )
