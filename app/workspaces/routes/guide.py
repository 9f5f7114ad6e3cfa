"""How to use a workspace, said once for its landing page and its llms.txt."""

from pathlib import Path
from string import Template

import msgspec
from msgspec import Struct


class Example(Struct, frozen=True):
    title: str
    command: str


class Topic(Struct, frozen=True):
    title: str
    route: str
    about: str
    examples: list[Example]


_GUIDE = Template(Path(__file__).with_name("guide.toml").read_text())


def topics(url: str) -> list[Topic]:
    text = _GUIDE.substitute(url=url)
    return msgspec.toml.decode(text, type=dict[str, list[Topic]])["topics"]
