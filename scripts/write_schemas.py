"""Writes schemas/ from the contract: `make schemas`."""

import json
from pathlib import Path

import app.server.application  # noqa: F401 - Importing a message publishes it.
from app.web import contract
from tollbox.contract.message import PUBLISHED

FOLDER = Path(__file__).parents[1] / "schemas"


def texts() -> dict[str, str]:
    """By the name of its file."""
    return {
        f"{about.name}.json": json.dumps(contract.schema(kind), indent=2) + "\n"
        for kind, about in PUBLISHED.items()
    }


if __name__ == "__main__":
    for name, text in texts().items():
        (FOLDER / name).write_text(text)
