import pytest

from tests.upgrade.release import Copy, serving


@pytest.fixture(
    scope="session", params=["sqlite", pytest.param("postgres", marks=pytest.mark.postgres)]
)
def unpack(request, tmp_path_factory):
    """`unpack()` makes a copy of what the release stored, which nothing has opened yet."""
    postgres = request.getfixturevalue("postgres") if request.param == "postgres" else None
    return lambda **options: Copy(tmp_path_factory.mktemp("release"), postgres, **options)


@pytest.fixture(scope="session")
def upgraded(unpack, isolation):
    """Today's service on a copy. It is shared, so each test keeps to purchases of its own."""
    with serving(unpack()) as service:
        yield service
