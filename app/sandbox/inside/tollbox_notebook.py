"""Runs code as Jupyter cells: main.py for a paid call, and many cells for a workspace's session.

Importing this starts IPython, so a sandbox can do it idle.
"""

import base64
import multiprocessing
import os
import re
import sys
import warnings
from typing import Any

import tollbox_show
from IPython.core.displayhook import DisplayHook
from IPython.core.displaypub import DisplayPublisher
from IPython.core.interactiveshell import ExecutionResult, InteractiveShell
from tollbox_show import next_figure, show_figure, show_open_figures
from traitlets.config import Config

IMAGES = {"image/png": ".png", "image/jpeg": ".jpg", "image/gif": ".gif", "image/svg+xml": ".svg"}
MARKUP = ("text/markdown", "text/latex", "text/html")


def publish(data: dict[str, Any]) -> None:
    """Saves an object's image or its interactive page, or else prints its text."""
    if kind := next((kind for kind in IMAGES if kind in data), None):
        content = data[kind]
        if isinstance(content, str):
            content = content.encode() if kind == "image/svg+xml" else base64.b64decode(content)
        with open(next_figure(IMAGES[kind]), "wb") as file:
            file.write(content)
    elif re.search("<(script|iframe)", page := data.get("text/html", "")):
        with open(next_figure(".html"), "w", encoding="utf-8") as file:
            file.write(f'<!doctype html><meta charset="utf-8">\n{page}')
    elif data:
        text = data.get("text/plain", "<>")
        is_placeholder = text.startswith("<") and text.endswith(">")
        print(next((data[kind] for kind in MARKUP if is_placeholder and kind in data), text))


class Publisher(DisplayPublisher):
    def publish(self, data: dict[str, Any], *_: object, **__: object) -> None:
        publish(data)

    def clear_output(self, wait: bool = False) -> None:
        """What is printed stays."""


class LastExpression(DisplayHook):
    def write_output_prompt(self) -> None:
        """There is no `Out[1]:`."""

    def write_format_data(self, format_dict: dict[str, Any], md_dict: object = None) -> None:
        publish(format_dict)


class Shell(InteractiveShell):
    last_traceback = ""

    def enable_matplotlib(self, gui: str | None = None) -> tuple[None, str]:
        """Figures are always inline."""
        return None, "inline"

    def enable_gui(self, gui: str | None = None) -> None:
        """There is no window."""

    def _showtraceback(self, etype: object, evalue: object, stb: list[str]) -> None:
        if etype is not SystemExit:
            self.last_traceback = self.InteractiveTB.stb2text(stb).rstrip()
            print(self.last_traceback, file=sys.stderr)

    # On a pseudo-terminal, as by default, `!ls` would print CRLF and lose its stderr.
    system = InteractiveShell.system_raw
    ask_exit = staticmethod(sys.exit)


def prepare() -> None:
    """Comes before the first cell."""
    warnings.filterwarnings("ignore", "To exit: use")
    # pandas would otherwise hide the columns that do not fit into 80 characters.
    os.environ.setdefault("COLUMNS", "200")
    # The other methods import the main module, which a cell is not.
    if multiprocessing.get_all_start_methods()[0] != "fork":
        multiprocessing.set_start_method("fork")


def run_cell(code: str) -> ExecutionResult:
    shell.last_traceback = ""
    result = shell.run_cell(code, store_history=True)
    if "matplotlib.pyplot" in sys.modules:
        show_open_figures()
    return result


def run() -> None:
    with open("main.py", encoding="utf-8") as file:
        code = file.read()
    sys.argv[0] = shell.user_ns["__file__"] = "main.py"
    tollbox_show.returned_folder = os.getcwd()
    prepare()
    result = run_cell(code)
    if isinstance(result.error_in_exec, SystemExit):
        raise result.error_in_exec
    sys.exit(not result.success)


config = Config({"HistoryManager": {"enabled": False}})
classes = {"display_pub_class": Publisher, "displayhook_class": LastExpression}
shell = Shell.instance(config=config, colors="nocolor", xmode="Plain", **classes)
shell.display_formatter.ipython_display_formatter.for_type_by_name(
    "matplotlib.figure", "Figure", show_figure
)
