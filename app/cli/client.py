"""`tollbox run`: sends files to a server, and saves those that come back."""

import json
import math
import sys
from pathlib import Path
from typing import Any

import click

from app.cli.cases import read_cases, table
from app.cli.console import read_dollars, say, url_option
from app.cli.files import entries, save, text_of
from app.sandbox.languages import BUILT_IN, EXTENSIONS, SPELLINGS
from app.sandbox.tiers import TIERS

_COMPILED = {spelling for spelling, language in SPELLINGS.items() if language.compile}


def _finite(_context: object, _option: object, seconds: float | None) -> float | None:
    if seconds is not None and not math.isfinite(seconds):
        raise click.BadParameter("must be a number of seconds")
    return seconds


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.argument("uploads", nargs=-1, type=click.Path(exists=True, path_type=Path))
@url_option
@click.option(
    "--tier", type=click.Choice(list(TIERS), False), default="standard", show_default=True
)
@click.option("--language", help="Default: from FILE's extension.")
@click.option("--notebook", is_flag=True, help="Run Python as a Jupyter cell.")
@click.option("--stdin", type=click.File("rb"), help="A file, or - for our own.")
@click.option("--timeout", type=float, callback=_finite, help="Seconds, up to the tier's limit.")
@click.option(
    "--cases",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="A folder of test cases: NAME.in and NAME.out.",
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
    file: Path, uploads: tuple[Path, ...], url: str, max_price: int, out: Path, **options: Any
) -> None:
    """Run FILE, with any other files or folders beside it, and save the files that come back.

    Pays with TOLLBOX_API_KEY if it is set, else with the wallet in TOLLBOX_WALLET_KEY.
    """
    from app.cli.purchase import buy

    suffix = file.suffix.lower()
    by_name = EXTENSIONS[suffix].name if suffix in EXTENSIONS else suffix.lstrip(".")
    language = (options["language"] or by_name).lower()
    # The server may have a language that we do not know.
    if language not in SPELLINGS and not options["language"]:
        raise click.UsageError(f"Pass --language with one of {', '.join(BUILT_IN)}.")
    main = SPELLINGS[language].main if language in SPELLINGS else file.name
    # A compiler would take a second copy of the program for a further source file.
    own = {main, entries(file)[0]["path"]} if language in _COMPILED else {main}
    # With `.` or `*.py`, the program is among its own uploads.
    files = {entry["path"]: entry for upload in uploads for entry in entries(upload)}
    cases = read_cases(options["cases"]) if options["cases"] else {}
    try:
        request = {
            "code": text_of(file.read_bytes()),
            "language": language,
            "tier": options["tier"],
            "stdin": options["stdin"] and text_of(options["stdin"].read()),
            "timeoutSecs": options["timeout"],
            "files": [entry for path, entry in files.items() if path not in own],
            "mode": "notebook" if options["notebook"] else None,
            "cases": list(cases.values()) or None,
            "caseTimeoutSecs": options["case_timeout"],
            "compare": options["compare"],
            "tolerance": options["tolerance"],
        } | {name: True for name in ("metered", "receipt") if options[name]}
    except UnicodeDecodeError:
        raise click.ClickException(f"{file} and any --stdin must be saved as UTF-8") from None
    result = buy(f"{url.rstrip('/').removesuffix('/api/execute')}/api/execute", request, max_price)
    if cases and result["status"] != "compile_error":
        click.echo(table(cases, result["cases"]))
    sys.stdout.write(result["stdout"])
    sys.stdout.flush()
    sys.stderr.write(
        result["stderr"] + result["output"][len(result["stdout"] + result["stderr"]) :]
    )
    signed = {"request.json": request, "result.json": result} if options["receipt"] else {}
    save(result, out, signed)
    for name, content in signed.items():
        out.mkdir(parents=True, exist_ok=True)
        (out / name).write_text(json.dumps(content))
        say(f"Saved {out / name}")
    raise SystemExit((not cases and result["exitCode"]) or int(not result["success"]))
