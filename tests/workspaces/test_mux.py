"""Fuzzes the parsers of what a workspace writes."""

import asyncio
import json
import struct
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from app.sandbox.mux import CHUNK, MAX_CHANNELS, WINDOW, ClosedError, Mux, ProtocolError
from app.workspaces import filesystem, guest_replies


def frame(number, kind, payload=b""):
    return struct.pack(">IBI", number, kind, len(payload)) + payload


payloads = st.binary(max_size=8) | st.sampled_from([b"{}", b"[]", b"[" * 9999, bytes(CHUNK)])
frames = st.builds(frame, st.integers(0, 6), st.integers(0, 5), payloads)
# Data for the host's first channel: enough to pass its window, which random frames never do.
floods = st.integers(1, 2 * WINDOW // CHUNK).map(lambda count: frame(3, 1, bytes(CHUNK)) * count)
facts = st.fixed_dictionaries(
    {
        "is_folder": st.booleans(),
        "size": st.integers(),
        "modified": st.floats(-1e12, 1e12) | st.just(1e300),
    }
)


def pair():
    accepted = []

    def to_guest(data):
        guest.feed(data)

    host = Mux(to_guest, None, is_host=True)
    guest = Mux(host.feed, lambda channel, _: accepted.append(channel), is_host=False)
    return host, accepted


@given(st.lists(floods | frames | st.binary(max_size=12), max_size=40))
def test_any_bytes_are_taken_or_refused_and_never_hoarded(pieces):
    host = Mux(lambda _: None, lambda *_: None, is_host=True)
    channel = host.open(do="read")
    with suppress(ProtocolError):
        for piece in pieces:
            host.feed(piece)
    assert sum(map(len, channel._inbox)) <= WINDOW


@given(st.binary(max_size=60) | facts.map(lambda forged: json.dumps(forged).encode()))
def test_a_forged_reply_is_valid_or_ends_the_request(data):
    with suppress(ClosedError):
        taken = guest_replies.decode(data, filesystem.Facts)
        assert taken.size >= 0
        assert abs(taken.modified) <= 2**35


@pytest.mark.parametrize("size", [1, CHUNK])
def test_a_peer_that_ignores_its_window_is_caught(size):
    host = Mux(lambda _: None, None, is_host=True)
    host.open(do="read")
    with pytest.raises(ProtocolError):
        host.feed(frame(3, 1, bytes(size)) * (WINDOW // max(size, 64) + 1))


def test_a_peer_cannot_open_channels_without_end():
    host = Mux(lambda _: None, lambda *_: None, is_host=True)
    host.feed(b"".join(frame(2 * number, 0, b"{}") for number in range(1000)))
    assert len(host.channels) <= MAX_CHANNELS + 1


async def test_a_stalled_reader_holds_up_only_its_own_channel():
    host, accepted = pair()
    stalled, lively = host.open(), host.open()
    flooding = asyncio.create_task(stalled.send(bytes(4 * WINDOW)))
    await lively.send(b"hello")
    await asyncio.sleep(0)
    assert (await accepted[1].receive(), flooding.done()) == (b"hello", False)

    flooding.add_done_callback(lambda _: stalled.end())
    assert sum([len(message) async for message in accepted[0]]) == 4 * WINDOW


async def test_a_channel_that_is_cut_short_does_not_pass_for_whole():
    host, accepted = pair()
    with host.open() as channel:
        await channel.send(b"half")
    assert await accepted[0].receive() == b"half"
    with pytest.raises(ClosedError):
        await accepted[0].receive()
