"""What commands share: their group, their options, and failures as one line."""

import io
import math
import os
import sys
from pkgutil import resolve_name
from typing import Any

import click

from tollbox.contract.money import UNITS_PER_DOLLAR, atomic, dollars

url_option = click.option("--url", help="Default: TOLLBOX_URL, else the saved server.")


def say(text: str) -> None:
    click.echo(text, err=True)


def show_output(stream: str, text: str) -> None:
    """A reader that has gone, such as `head`, does not end a run that is paid for."""
    file = sys.stdout if stream == "stdout" else sys.stderr
    try:
        file.write(text)
        file.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), file.fileno())


def money(amount: float) -> str:
    return f"${dollars(round(amount * UNITS_PER_DOLLAR))}"


def finite(_context: object, _option: object, number: float | None) -> float | None:
    if number is not None and not math.isfinite(number):
        raise click.BadParameter("must be a number")
    return number


def read_dollars(_context: object, _option: object, text: str) -> int:
    try:
        return atomic(text)
    except ValueError as error:
        raise click.BadParameter(f"must be {error}") from None


max_price_option = click.option(
    "--max-price", default="0.10", callback=read_dollars, help="Dollars. Default: 0.10."
)


def optional_dollars(context: object, option: object, text: str | None) -> int | None:
    return None if text is None else read_dollars(context, option, text)


def printable(text: str) -> str:
    """A stranger's text, without the control characters that would steer a terminal."""
    return "".join(each if each.isprintable() else "?" for each in text)


class LazyCommand(click.Command):
    """Stands in a group for the command at `module:name`, which is imported only when it runs."""

    def __init__(self, place: str, summary: str) -> None:
        super().__init__(place.partition(":")[2], short_help=summary)
        self._place = place

    def load(self) -> click.Command:
        command: click.Command = resolve_name(self._place)
        return command

    def make_context(self, *args: Any, **options: Any) -> click.Context:
        return self.load().make_context(*args, **options)


class Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):  # Only UTF-8 holds all that programs print.
                stream.reconfigure(encoding="utf-8", errors="backslashreplace")
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except OSError as error:
            raise click.ClickException(str(error)) from None
