"""Every released path and name still works, and reads and writes reach today's code."""

import inspect
from importlib import import_module
from unittest import mock

import pytest

from app import concurrency, settings, units
from app.health.monitor import Monitor
from app.http.streams import EventStream
from app.payments.credit import accounts
from app.payments.exact import settlements
from app.payments.ledger import claims
from app.sandbox.backends.box import Box
from app.store.db import Database
from tests.released.manifest import binds_the_same, differences, entries, old

CORE = entries()


@pytest.mark.parametrize("module", CORE)
def test_every_name_is_there_and_takes_the_same_arguments(module):
    old("chores")  # Monitor's released arguments, say, come from paths that are gone.

    assert differences(module, CORE[module]) == {}


def test_the_comparison_notices_a_change():
    lines = ["Gone", "Budget().gone", "async every(seconds, chore)", "every(chore, seconds)"]

    assert list(differences("app.chores", lines)) == lines
    assert binds_the_same("(a, *, b)", "(a, c=, *, b=, d=)")
    for now in ("(a, b)", "(b=, a=)", "(a, *, b=)", "(a, c=, b=)", "(a, b=, *, c)", "(a)"):
        assert not binds_the_same("(a, b=)", now), now


def test_a_moved_name_is_the_same_object():
    assert old("chores:Errands") is concurrency.BackgroundTasks
    assert old("chores:Budget") is concurrency.Budget
    assert settings.atomic is units.atomic


@pytest.mark.parametrize(
    ("path", "name", "home", "new_name"),
    [
        ("payments.rail", "_UNKNOWN_PATIENCE", settlements, "_UNKNOWN_PATIENCE"),
        ("chores", "Turns", concurrency, "KeyedLock"),
        ("payments.ledger", "CONFIRM_SECONDS", claims, "CONFIRM_SECONDS"),
        ("payments.claim", "CREDIT", accounts, "CREDIT"),
    ],
)
def test_a_patch_reaches_the_new_home_and_is_undone(path, name, home, new_name):
    before = getattr(home, new_name)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(old(path), name, 1)
        assert getattr(home, new_name) == 1
    with mock.patch(f"app.{path}.{name}", 2):
        assert getattr(home, new_name) == 2

    assert getattr(home, new_name) is before


@pytest.mark.parametrize(("path", "name"), [("chores", "Turns"), ("settings", "dollars")])
def test_a_star_import_has_the_released_names(path, name):
    names = {}
    exec(f"from app.{path} import *", names)

    assert names[name] is old(f"{path}:{name}")
    assert "Budget" in names or "Settings" in names


def test_what_was_never_there_is_still_missing():
    with pytest.raises(ModuleNotFoundError):
        import_module("app.api.absent")
    for path in ("api", "chores", "settings", "payments.ledger"):
        assert not hasattr(old(path), "absent")


def test_todays_code_calls_an_override_of_a_released_method(monkeypatch):
    heard = []
    monkeypatch.setattr(old("api.streams:EventStream"), "hear", lambda _, *it: heard.append(it))
    released = Box.__abstractmethods__ - {"raise_priority", "apply_cpu_limit"}
    methods = {
        name: lambda _, name=name: heard.append(name) for name in {*released, "hurry", "confine"}
    }
    box = object.__new__(type("OwnBox", (old("sandbox.box:Box"),), methods))

    object.__new__(EventStream).on_output("stdout", "hi")
    box.raise_priority()
    box.blueprint = "a spec"

    assert (heard, box.spec) == ([("stdout", "hi"), "hurry"], "a spec")


async def test_released_keywords_and_database_methods_work(tmp_path):
    database, replicas = old("store.database"), old("store.tables:replicas")
    lock = tmp_path / "lock"

    with database.sole_use(lock, message="free"), pytest.raises(database.StoreError, match="held"):
        database.sole_use(lock_file=lock, complaint="held").__enter__()
    with Database(None, tmp_path) as store:
        assert await store.write(lambda _: 1, is_small=True) == 1
        assert await store.peek(lambda _: 2) == 2
        assert await store.change_row(replicas.delete()) == 0
    assert list(inspect.signature(Monitor).parameters) == ["engine", "gate", "rail", "prices"]


def test_the_encoders_give_the_released_bytes():
    word, topic = old("payments.authorization:word"), old("payments.chain:topic")

    assert word(255) == word("0xff") == bytes(31) + b"\xff"
    assert topic(word(1)) == "0x" + "0" * 63 + "1"
