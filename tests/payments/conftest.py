from tests.rig.mishaps import facilitator, node, own_chain, runs, shared_facilitator, shared_node
from tests.rig.tills import audited_shop, shared_database_url

__all__ = [
    "audited_shop",
    "facilitator",
    "node",
    "own_chain",
    "runs",
    "shared_database_url",
    "shared_facilitator",
    "shared_node",
]
