from tests.programs.conftest import run

__all__ = ["run"]
