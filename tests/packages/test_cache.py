import time

import pytest

from app.packages.cache import KEPT_DAYS, Cache, Cached


async def add(cache, key, payer, size, age=0):
    async with cache.room(size) as folder:
        (folder / "file").write_text(key)
        cache.add(
            layer := Cached(key, folder.name, payer, [], size, time.time() - age, time.time())
        )
    await cache.writes.finish()
    return layer


async def test_the_payer_who_fills_it_yields_but_never_a_layer_in_use(tmp_path):
    cache = Cache(tmp_path, 100)
    await add(cache, "modest", "one", 20)
    with cache.using(await add(cache, "in use", "greedy", 30)):
        for key in ("first", "second"):
            await add(cache, key, "greedy", 30)

    assert sorted(it.read_text() for it in tmp_path.glob("*/file")) == [
        "in use",
        "modest",
        "second",
    ]
    assert cache.find("first") is None


async def test_a_later_server_finds_only_whole_and_recent_layers(tmp_path):
    cache = Cache(tmp_path, 100)
    layers = [await add(cache, key, "one", 1) for key in ("whole", "cut short")]
    await add(cache, "old", "one", 1, age=KEPT_DAYS * 86400 + 1)
    (tmp_path / f"{layers[1].name}.json").write_text("{")

    later = Cache(tmp_path, 100)

    assert (later.find("whole"), later.find("cut short", "old")) == (layers[0], None)
    assert [each.read_text() for each in tmp_path.glob("*/file")] == ["whole"]


async def test_a_full_volume_empties_it_and_refuses_a_fetch(tmp_path):
    cache = Cache(tmp_path, 100)
    await add(cache, "one", "one", 1)

    with pytest.raises(Exception, match="no disk"):
        await add(cache, "more than the volume", "one", 2**60)

    assert not list(tmp_path.iterdir())
