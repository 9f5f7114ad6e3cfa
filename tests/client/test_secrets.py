"""A key goes only to its own server, and into no error. Every server here is a mock."""

import socket
import traceback

import httpx
import pytest
import respx

from app.devnet.anvil import free_port
from tollbox import Client, TollboxError

KEY, WALLET = "tb_first-half_second-half", "5a" * 32
ME = {"agentId": "agent_1", "name": "me", "private": False, "balance": 1}


@pytest.fixture
def servers():
    with respx.mock(assert_all_called=False) as mock:
        yield mock.route().respond(json=ME)


def keys_sent(servers):
    return [
        (call.request.url.host, call.request.headers["authorization"]) for call in servers.calls
    ]


@pytest.mark.parametrize(
    ("home", "url"),
    [
        ("", "https://b.example"),
        ("", "http://localhost:3001"),
        ("https://a.example", "https://b.example"),
        ("https://a.example", "https://a.example@b.example"),
        ("https://a.example", "http://localhost:3000"),
        ("https://a.example/one", "https://a.example/two"),
        ("https://a.internal", "http://a.internal"),
    ],
)
def test_the_environments_key_goes_to_no_other_server(servers, monkeypatch, home, url):
    monkeypatch.setenv("TOLLBOX_API_KEY", KEY)
    monkeypatch.setenv("TOLLBOX_URL", home)

    for use in (Client.key, Client.withdraw, Client.buy_workspace, lambda it: it.run("1")):
        with Client(url) as client, pytest.raises(TollboxError, match="TOLLBOX_URL"):
            use(client)

    assert not servers.called


@pytest.mark.parametrize(
    ("home", "url", "host"),
    [
        ("", None, "localhost"),
        ("", "http://127.0.0.1:3000/", "127.0.0.1"),
        ("\ufeffhttps://a.example\r\n", None, "a.example"),
        ("https://A.example:443/", "https://a.example/mcp", "a.example"),
        ("http://10.0.0.5:3000", None, "10.0.0.5"),
        ("http://tollbox:3000", None, "tollbox"),
    ],
)
def test_the_environments_key_goes_to_its_own_server(servers, monkeypatch, home, url, host):
    monkeypatch.setenv("TOLLBOX_API_KEY", KEY)
    monkeypatch.setenv("TOLLBOX_URL", home)

    with Client(url) as client:
        client.key()

    assert keys_sent(servers) == [(host, f"Bearer {KEY}")]


def test_nothing_crosses_the_internet_in_plain_text(servers):
    with pytest.raises(TollboxError, match="https"):
        Client("http://a.example", api_key=KEY).key()
    with Client("https://a.example") as client, pytest.raises(TollboxError, match="https") as error:
        client.workspace("http://a.example/w/secret").read("a")

    assert (servers.called, "secret" in str(error.value)) == (False, False)


def test_a_key_follows_no_link_and_no_redirect(servers):
    servers.respond(307, headers={"location": "https://b.example/"})

    with Client("https://a.example", api_key=KEY) as client:
        for path in ("/api/agents/me", "https://b.example/"):
            with pytest.raises(TollboxError):
                client.ask("GET", path)

    assert {host for host, _ in keys_sent(servers)} == {"a.example"}


def test_a_proxy_is_not_shown_a_key(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        proxy.setblocking(False)
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{proxy.getsockname()[1]}")
        monkeypatch.setenv("no_proxy", "")

        client = Client(f"http://127.0.0.1:{free_port()}", api_key=KEY)
        with client, pytest.raises(TollboxError):
            client.ask("GET", "/api/agents/me", timeout=httpx.Timeout(1))

        with pytest.raises(BlockingIOError):
            proxy.accept()


def test_keys_are_taken_as_an_editor_saves_them(servers):
    with Client(api_key=f"\ufeff{KEY}\r\n", wallet_key=f"\ufeff0x{WALLET}\r\n") as client:
        client.key()

    assert keys_sent(servers) == [("localhost", f"Bearer {KEY}")]


@pytest.mark.parametrize(
    "keys",
    [
        {"api_key": "tb_first-half\nsecond-half"},
        {"api_key": f"“{KEY}”"},
        {"api_key": WALLET},
        {"wallet_key": f"{WALLET}\n{WALLET}"},
        {"wallet_key": f"“{WALLET}”"},
        {"wallet_key": "0" * 64},
        {"wallet_key": "f" * 64},
    ],
)
def test_a_broken_key_is_refused_at_once_and_not_quoted(servers, keys):
    with pytest.raises(TollboxError) as error:
        Client(**keys).key()

    shown = "".join(traceback.format_exception(error.value))
    assert (error.value.code, servers.called) == ("invalid_key", False)
    assert "-half" not in shown
    assert WALLET not in shown


def test_a_broken_idempotency_key_is_refused_at_once(servers):
    with Client(api_key=KEY) as client, pytest.raises(TollboxError) as error:
        client.run("1", idempotency_key="two\nlines")

    assert (error.value.code, servers.called) == ("invalid_key", False)
