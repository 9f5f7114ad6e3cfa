from tests.rig.mishaps import runs

__all__ = ["runs"]
