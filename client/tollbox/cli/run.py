"""`tollbox run`: sends files to a server, and saves those that come back."""

import math
import sys
from pathlib import Path
from typing import Any

import click

from tollbox.cli.cases import CaseFiles, find_cases, read_case, table
from tollbox.cli.console import printable, read_dollars, say, url_option
from tollbox.cli.files import save, text_of
from tollbox.cli.purchase import bought, connected
from tollbox.cli.uploads import program_fields
from tollbox.contract.languages import LanguageList
from tollbox.contract.money import dollars

_RECEIPT_FILES = ("request.json", "result.json")


def _finite(_context: object, _option: object, seconds: float | None) -> float | None:
    if seconds is not None and not math.isfinite(seconds):
        raise click.BadParameter("must be a number of seconds")
    return seconds


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.argument("uploads", nargs=-1, type=click.Path(exists=True, path_type=Path))
@url_option
@click.option("--tier", default="standard", show_default=True, help="The sandbox's size.")
@click.option("--language", help="Default: from FILE's extension.")
@click.option("--notebook", is_flag=True, help="Run Python as a Jupyter cell.")
@click.option("--stdin", type=click.File("rb"), help="A file, or - for our own.")
@click.option("--timeout", type=float, callback=_finite, help="Seconds, up to the tier's limit.")
@click.option(
    "--cases",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="A folder of test cases, such as 1.in and 1.out.",
)
@click.option("--case-timeout", type=float, callback=_finite, help="Seconds for each. Default: 2.")
@click.option("--compare", type=click.Choice(["lines", "tokens", "exact"], False))
@click.option("--tolerance", type=float, callback=_finite, help="For numbers in the output.")
@click.option("--metered", is_flag=True, help="With a key: pay for what the run uses.")
@click.option(
    "--receipt", is_flag=True, help="Save request.json and a signed result.json in --out."
)
@click.option("--max-price", default="0.10", callback=read_dollars, help="Dollars. Default: 0.10.")
@click.option(
    "--out", type=click.Path(file_okay=False, path_type=Path), default="out", show_default=True
)
def run(
    file: Path,
    uploads: tuple[Path, ...],
    url: str | None,
    max_price: int,
    out: Path,
    **options: Any,
) -> None:
    """Run FILE, with any other files or folders beside it, and save the files that come back.

    Pays with TOLLBOX_API_KEY if it is set, else with the wallet in TOLLBOX_WALLET_KEY.
    """
    with connected(url, max_price=dollars(max_price)) as client:
        languages = client.languages()
        cases = find_cases(options["cases"], languages.extensions) if options["cases"] else {}
        request = _request(file, uploads, cases, languages, out, options)
        with bought(client, request) as result:
            signed = dict(zip(_RECEIPT_FILES, (request, result), strict=True))
            try:
                notes = save(result, out, signed if options["receipt"] else {})
            except OSError as error:
                advice = "Repeat the command with another --out: it will not pay twice."
                raise click.ClickException(f"{printable(str(error))}\n{advice}") from None
    if result.get("repeated"):
        notes.append(f"This is the result of an earlier call, which ran at {result['ranAt']}.")
    _show(result, list(cases), notes)
    raise SystemExit((not cases and result["exitCode"]) or int(not result["success"]))


def _request(
    file: Path,
    uploads: tuple[Path, ...],
    cases: dict[str, CaseFiles],
    languages: LanguageList,
    out: Path,
    options: dict[str, Any],
) -> dict[str, Any]:
    suffix = file.suffix.lower()
    # The server refuses a word that names no language, and says which there are.
    language = (options["language"] or languages.extensions.get(suffix, suffix[1:])).lower()
    is_exact, stdin = options["compare"] == "exact", options["stdin"]
    # An earlier call's request holds its answers too.
    earlier = [out / name for name in _RECEIPT_FILES]
    withheld = [path for each in cases.values() for path in (*each, *earlier)]
    known, is_notebook = languages.named(language), options["notebook"]
    request = program_fields(file, uploads, withheld, known, languages, is_notebook=is_notebook) | {
        "language": language,
        "tier": options["tier"].lower(),
        "stdin": stdin and text_of(stdin.read(), "--stdin"),
        "timeoutSecs": options["timeout"],
        "mode": "notebook" if is_notebook else None,
        "cases": [read_case(each, is_exact=is_exact) for each in cases.values()] or None,
        "caseTimeoutSecs": options["case_timeout"],
        "compare": options["compare"],
        "tolerance": options["tolerance"],
    }
    return request | {name: True for name in ("metered", "receipt") if options[name]}


def _show(result: dict[str, Any], cases: list[str], notes: list[str]) -> None:
    if cases and result["status"] != "compile_error":
        click.echo(table(cases, result["cases"]))
    sys.stdout.write(result["stdout"])
    sys.stdout.flush()
    sys.stderr.write(
        result["stderr"] + result["output"][len(result["stdout"] + result["stderr"]) :]
    )
    for note in notes:
        say(printable(note))
