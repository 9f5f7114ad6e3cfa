from tests.rig.mishaps import runs
from tests.rig.tills import audited_shop, shared_database_url

__all__ = ["audited_shop", "runs", "shared_database_url"]
