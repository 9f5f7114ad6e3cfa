"""The files of schemas/, as a client would read them."""

import json
from pathlib import Path

import jsonschema_rs

FOLDER = Path(__file__).parents[2] / "schemas"


def published(name):
    return json.loads((FOLDER / f"{name}.json").read_text())


def fitting(name, value):
    jsonschema_rs.validate(published(name), value)
    return value
