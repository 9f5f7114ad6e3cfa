"""Fuzzes the parser of what a one-shot box writes."""

import itertools
import json

import msgspec
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import astuple

from app.sandbox.output import Output
from app.sandbox.program import MAX_FILES_OUT, MAX_OMITTED
from app.sandbox.transcript import Transcript

MARK = b"\xff0123456789abcdef01234567"
streams = st.sampled_from(["stdout", "stderr"])
near_marks = st.integers(1, len(MARK) - 1).map(lambda size: MARK[:size] + b"!")
printed = st.lists(st.binary(max_size=20) | st.text(max_size=9).map(str.encode) | near_marks)
values = st.recursive(
    st.none() | st.integers() | st.text() | st.sampled_from(["out/a", "out/../a", "/a", "base64"]),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["path", "content"]), inner),
)
entries = st.fixed_dictionaries({"path": values, "content": st.text(), "encoding": values})
reports = st.fixed_dictionaries(
    {"files": st.lists(entries) | values, "omitted": st.just([]) | values}
)
paths = st.sampled_from(["out/a", "out/b/c", "out/../a", "out/", "out//a", "/a", "a", "out/\0"])
well_formed = st.fixed_dictionaries(
    {
        "path": paths,
        "content": st.text(max_size=4),
        "encoding": st.sampled_from(["utf-8", "base64", "other"]),
    }
)
pieces = st.one_of(
    st.binary(max_size=40),
    near_marks,
    st.sampled_from([MARK, MARK + b"0 1 0 1\n", b"999 - 0 0\n", b"[" * 5000, b'"\\ud800"']),
    reports.map(lambda report: MARK + b"0 1 0 1\n" + json.dumps(report).encode()),
)


def feed_in_pieces(transcript, stream, data, sizes):
    sizes = itertools.cycle(sizes)
    while data:
        size = next(sizes)
        transcript.feed(stream, data[:size])
        data = data[size:]


@given(st.lists(st.tuples(streams, pieces)), st.integers(0, 200))
def test_any_bytes_give_a_bounded_result_that_can_be_stored(chunks, limit):
    transcript = Transcript(MARK, Output(limit))
    for stream, data in chunks:
        transcript.feed(stream, data)

    both, stdout, stderr = astuple(transcript.finish())
    files, omitted = transcript.files()

    assert len(both) == len(stdout) + len(stderr) <= limit
    assert msgspec.json.decode(msgspec.json.encode([both, files, omitted]))[0] == both


@given(
    st.lists(well_formed, max_size=3),
    st.sampled_from([1, MAX_FILES_OUT + 1]),
    st.integers(0, 2 * MAX_OMITTED),
)
def test_a_forged_report_gives_only_so_many_files_and_all_below_out(listed, copies, left_out):
    report = {"files": listed * copies, "omitted": [{"path": "a", "reason": "b"}] * left_out}
    transcript = Transcript(MARK, Output(0))
    transcript.feed("stdout", MARK + b"0 1 0 1\n" + json.dumps(report).encode())

    files, omitted = transcript.files()

    assert len(files) <= MAX_FILES_OUT
    assert len(omitted) <= MAX_OMITTED + 1
    assert {file.path for file in files} <= {"out/a", "out/b/c"}
    assert all(
        file.encoding in ("utf-8", "base64") and file.size == len(file.data) for file in files
    )


@given(printed, printed, st.lists(st.integers(1, 30), min_size=1), st.integers(0, 255))
def test_how_bytes_are_split_changes_nothing(out, err, sizes, exit_code):
    watched = {"stdout": [], "stderr": []}
    transcript = Transcript(MARK, Output(10**6, lambda stream, text: watched[stream].append(text)))
    out, err = b"".join(out), b"".join(err)

    feed_in_pieces(transcript, "stderr", err + MARK, sizes)
    assert not transcript.ended
    feed_in_pieces(transcript, "stdout", out + MARK + b"%d 5 0 0\n" % exit_code, sizes)

    assert transcript.ended
    assert transcript.trailer.exit_code == exit_code
    expected = (out.decode(errors="replace"), err.decode(errors="replace"))
    assert (
        astuple(transcript.finish())[1:]
        == expected
        == tuple("".join(each) for each in watched.values())
    )


@given(printed)
def test_without_the_secret_no_output_ends_a_run(out):
    transcript = Transcript(MARK, Output(10**6))
    for stream in ("stdout", "stderr"):
        transcript.feed(stream, b"".join(out) + b"\xff0 0 0 0\n")
    assert (transcript.ended, transcript.trailer) == (False, None)
