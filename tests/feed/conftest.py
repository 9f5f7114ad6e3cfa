from tests.rig.tills import shared_database_url

__all__ = ["shared_database_url"]
