import pytest

from bench.speed import programs
from bench.speed.client import Answer, check
from bench.speed.load import percentile
from bench.speed.rows import Row
from tests.support.benchmark import quick_table


@pytest.mark.parametrize(
    ("baseline", "target", "judged"),
    [
        (20, {"at_most": 0.5}, ("0.5x", "at most 0.5x", "met")),
        (19, {"at_most": 0.5}, ("0.526x", "at most 0.5x", "**missed**")),
        (20, {"at_least": 0.8}, ("0.5x", "at least 0.8x", "**missed**")),
        (None, {"at_most": 0}, ("", "at most 0 ms", "**missed**")),
        ("no engine", {"at_least": 6}, ("", "at least 6x", "not measured")),
        (20, {}, ("0.5x", "", "")),
    ],
)
def test_a_row_says_whether_its_target_is_met(baseline, target, judged):
    assert Row("call", "ms", 10, "bare", baseline, **target).cells()[3:] == judged


def test_a_percentile_is_one_of_the_values():
    assert percentile(range(200, 0, -1), 0.99) == 198


@pytest.mark.parametrize(
    "answer", [Answer(200, b'{"output":"0\\n","files":[]}', 1), Answer(503, b"{}", 1)]
)
def test_a_wrong_answer_is_never_timed(answer):
    with pytest.raises(programs.WrongAnswerError):
        check(programs.python(), answer)


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_the_benchmark_runs_without_a_docker_engine(tmp_path):
    assert "container per call: no engine" in quick_table("x402", tmp_path)
