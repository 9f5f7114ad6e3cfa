"""Writes schemas/ from the contract: `make schemas`."""

import json
import pkgutil
from importlib import import_module
from pathlib import Path

import app.server.application  # noqa: F401 - Importing a message publishes it.
import tollbox.contract
from app.web import contract
from tollbox.contract.message import PUBLISHED

FOLDER = Path(__file__).parents[1] / "schemas"


def texts() -> dict[str, str]:
    """By the name of its file."""
    # Also the messages of a feature that has been taken away, which the client still has.
    for module in pkgutil.iter_modules(tollbox.contract.__path__, "tollbox.contract."):
        import_module(module.name)
    return {
        f"{about.name}.json": json.dumps(contract.schema(kind), indent=2) + "\n"
        for kind, about in PUBLISHED.items()
    }


if __name__ == "__main__":
    for name, text in texts().items():
        (FOLDER / name).write_text(text)
