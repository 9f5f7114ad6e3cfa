import pytest

from tests.support.benchmark import quick_table


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_the_benchmark_of_watchers_runs(tmp_path):
    assert "| Print to 20 watchers" in quick_table("watchers", tmp_path)
