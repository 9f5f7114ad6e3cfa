"""Behind a proxy, the limit on bad payments applies to each real caller."""

import re
import shutil
import socket
import subprocess
from pathlib import Path

import httpx
import pytest
from websockets.asyncio.client import connect

from app.devnet.anvil import free_port
from app.payments.exact import payers
from app.settings import SettingsError, read_settings
from harness.services import eventually
from tests.support.ledger import unique_program

GUIDE = Path(__file__).parents[2] / "docs/deployment.md"
NGINX = """
daemon off; master_process off; pid nginx.pid; events {}
http {
  access_log off; client_body_temp_path body; proxy_temp_path proxy;
  fastcgi_temp_path other; uwsgi_temp_path other; scgi_temp_path other;
  server { listen 127.0.0.1:%d; %s }
}
"""


@pytest.fixture(autouse=True)
def one_bad_payment_each(monkeypatch):
    real = payers.RateLimiter
    monkeypatch.setattr(
        payers, "RateLimiter", lambda burst, per_second: real(max(1.5, burst / 60), 1e-4)
    )


async def is_new_caller(service, forwarded_for, url=None, local_address=None):
    """Sends a bad payment, which only a caller's first is not limited for."""
    headers = [*service.wallet(0).pay(1).items(), *(("X-Forwarded-For", a) for a in forwarded_for)]
    transport = httpx.AsyncHTTPTransport(local_address=local_address)
    async with httpx.AsyncClient(transport=transport, timeout=60, trust_env=False) as http:
        url = f"{url or service.url}/api/execute"
        reply = await http.post(url, json=unique_program(), headers=headers)
    return {402: True, 429: False}[reply.status_code]


@pytest.mark.parametrize("host", ["127.0.0.1", "::ffff:127.0.0.1"], ids=["ipv4", "dual-stack"])
async def test_the_caller_is_the_last_address_that_is_not_a_proxy(start_service, host):
    service = await start_service(host=host, trusted_proxies="127.0.0.1, 10.0.0.0/8,fd00::/8")

    for forwarded_for, expected in [
        (["203.0.113.1"], True),
        (["198.51.100.9, 203.0.113.1"], False),
        (["198.51.100.9", "203.0.113.1:4711, 10.1.2.3, ::ffff:10.0.0.1, fd00::1"], False),
        (["::ffff:203.0.113.1"], False),
        (["203.0.113.2"], True),
        (["2001:db8::1"], True),
        (["[2001:db8::2]:4711"], False),
        (["2001:db8:1::1"], True),
    ]:
        assert await is_new_caller(service, forwarded_for) == expected, forwarded_for


async def test_anyone_elses_header_is_ignored(start_service):
    service = await start_service(trusted_proxies="10.0.0.0/8")

    assert await is_new_caller(service, ["203.0.113.1"])
    assert not await is_new_caller(service, ["203.0.113.2"])


async def test_an_unnamed_proxys_callers_have_a_limit_each_and_one_together(start_service):
    service = await start_service()

    assert await is_new_caller(service, ["203.0.113.1"])
    assert not await is_new_caller(service, ["198.51.100.9, 203.0.113.1"])
    others = [await is_new_caller(service, [f"203.0.113.{number}"]) for number in range(2, 9)]
    assert (others[:3], others[-2:]) == ([True] * 3, [False] * 2)


@pytest.mark.parametrize(
    "value", ["0.0.0.0/0", "::1,::/0", "0.0.0.0/1,128.0.0.0/1", "2000::/3", "::ffff:0:0/96"]
)
def test_the_whole_internet_is_no_proxy(value):
    with pytest.raises(SettingsError, match="TOLLBOX_TRUSTED_PROXIES"):
        read_settings({"TOLLBOX_TRUSTED_PROXIES": value})


@pytest.mark.parametrize("value", ["*", "nginx", "10.0.0.1/8", "10.0.0.0/33", "::1,127.0.0.1:80"])
def test_a_bad_value_is_a_settings_error(value):
    with pytest.raises(SettingsError, match="TOLLBOX_TRUSTED_PROXIES"):
        read_settings({"TOLLBOX_TRUSTED_PROXIES": value})


@pytest.mark.nginx
async def test_the_guides_nginx_tells_callers_apart_and_passes_everything(start_service, tmp_path):
    service, port = await start_service(trusted_proxies="127.0.0.1"), free_port()
    url = f"http://127.0.0.1:{port}"
    guide = re.search(r"```nginx\n(.*?)```", GUIDE.read_text(), re.DOTALL)[1]
    guide = guide.replace("http://127.0.0.1:3000", service.url)
    (tmp_path / "nginx.conf").write_text(NGINX % (port, guide))
    command = [shutil.which("nginx") or "/usr/sbin/nginx", "-p", tmp_path, "-c", "nginx.conf"]

    def is_listening():
        assert nginx.poll() is None
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen([*command, "-e", "stderr"]) as nginx:
        try:
            await eventually(is_listening)
            assert await is_new_caller(service, [], url, "127.0.0.2")
            assert not await is_new_caller(service, ["203.0.113.1"], url, "127.0.0.2")
            assert await is_new_caller(service, [], url, "127.0.0.3")

            _, key = await service.agent()
            large = unique_program() | {"files": [{"path": "a", "content": "a" * 2_000_000}]}
            headers = key | {"padding": "a" * 32_000}
            reply = await service.http.post(f"{url}/api/execute", json=large, headers=headers)
            assert reply.json()["status"] == "ok"
            assert (await service.http.get(f"{url}/api/execute")).status_code == 402
            async with connect(f"ws://127.0.0.1:{port}/", proxy=None) as watcher:
                await (await watcher.ping())
        finally:
            nginx.terminate()
