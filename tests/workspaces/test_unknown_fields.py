async def test_a_workspace_refuses_an_option_that_it_would_lose(service):
    _, key = await service.agent()
    bought = (
        await service.http.post("/api/workspaces", json={"tier": "basic"}, headers=key)
    ).json()
    url, extend = bought["url"].rstrip("/"), f"/api/workspaces/{bought['workspaceId']}/extend"

    for path, body, named in (
        ("/api/workspaces", {"tier": "basic", "hours": 5}, "hours is not a field"),
        (extend, {"minutes": 600}, "minutes is not a field"),
        (f"{extend}?tier=premium", {}, "tier is not a field"),
        (f"{url}/exec", {"command": "rm *", "workdir": "build"}, "write cwd"),
        (f"{url}/exec", {"command": "true", "args": ["a"]}, "args is not a field"),
        (f"{url}/exec/jobs/1/stdin", {"input": "a"}, "write stdin"),
    ):
        reply = await service.http.post(path, json=body, headers=key)

        assert reply.status_code == 400, path
        assert named in reply.json()["message"]
    me = await service.http.get("/api/agents/me", headers=key)
    assert me.json()["balance"] == bought["balance"]
