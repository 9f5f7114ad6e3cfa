"""`tollbox run`: sends files to a server, and saves those that come back."""

import json
import sys
from pathlib import Path
from typing import Any

import click

from tollbox.cli.cases import find_cases, read_case, read_cases, table
from tollbox.cli.console import finite, max_price_option, printable, say, show_output, url_option
from tollbox.cli.files import save, text_of
from tollbox.cli.purchase import bought, connected
from tollbox.cli.sources import piped, read_notebook
from tollbox.cli.uploads import program_fields, upload_fields
from tollbox.contract.languages import LanguageList
from tollbox.contract.money import dollars

_DASH = Path("-")
_RECEIPT_FILES = ("request.json", "result.json")


class _WithArguments(click.Command):
    """Gives all after `--` to the program."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        end = args.index("--") if "--" in args else len(args)
        rest = super().parse_args(ctx, args[:end])
        ctx.params["arguments"] = args[end + 1 :]
        return rest


@click.command(cls=_WithArguments)
@click.argument(
    "paths",
    nargs=-1,
    type=click.Path(exists=True, allow_dash=True, path_type=Path),
    metavar="FILE [UPLOADS]... [-- ARGUMENTS]",
)
@click.option("-c", "code", help="The program itself, in place of FILE.")
@url_option
@click.option("--tier", help="The sandbox's size. Default: standard.")
@click.option("--language", help="Default: from FILE's extension, else python.")
@click.option("--notebook", is_flag=True, help="Run Python as a Jupyter cell.")
@click.option("--with", "packages", multiple=True, help="A package to fetch, such as web3==7.*.")
@click.option("--stdin", type=click.File("rb"), help="A file. Default: what is piped in.")
@click.option("--no-stdin", is_flag=True, help="Leave our own standard input unread.")
@click.option("--json", "as_json", is_flag=True, help="Print the whole result, as JSON.")
@click.option("--timeout", type=float, callback=finite, help="Seconds, up to the tier's limit.")
@click.option(
    "--cases",
    type=click.Path(exists=True, path_type=Path),
    help="A folder of test cases, such as 1.in and 1.out, or a file of them in JSON.",
)
@click.option("--function", help="The function that each case calls with its arguments.")
@click.option(
    "--checker",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="A program that judges each output.",
)
@click.option("--stop-at-failure", is_flag=True, help="Skip the cases after one that fails.")
@click.option("--compiler-options", help="For C and C++, such as '-std=c++17 -O0'.")
@click.option(
    "--case-timeout", type=float, callback=finite, help="CPU seconds for each. Default: 2."
)
@click.option("--compare", type=click.Choice(["lines", "tokens", "exact"], False))
@click.option("--tolerance", type=float, callback=finite, help="For numbers in the output.")
@click.option("--metered", is_flag=True, help="With a key: pay for what the run uses.")
@click.option(
    "--receipt", is_flag=True, help="Save request.json and a signed result.json in --out."
)
@max_price_option
@click.option(
    "--out", type=click.Path(file_okay=False, path_type=Path), default="out", show_default=True
)
def run(
    paths: tuple[Path, ...], url: str | None, max_price: int, out: Path, **options: Any
) -> None:
    """Run FILE, with any other files or folders beside it, and save the files that come back.

    FILE may be a notebook, or - for standard input. The key pays if there is one, else the wallet.
    """
    if options["code"] is None and (not paths or paths[0].is_dir()):
        raise click.UsageError("Give a program: a file, -c CODE, or - for standard input.")
    with connected(url, max_price=dollars(max_price)) as client:
        languages = client.languages()
        cases, withheld = _cases(options, languages, out)
        request = _request(paths, cases, withheld, languages, options)
        with bought(
            client, request, None if cases or options["as_json"] else show_output
        ) as result:
            signed = dict(zip(_RECEIPT_FILES, (request, result), strict=True))
            try:
                notes = save(result, out, signed if options["receipt"] else {})
            except OSError as error:
                advice = "Repeat the command with another --out: it will not pay twice."
                raise click.ClickException(f"{printable(str(error))}\n{advice}") from None
    if result.get("repeated"):
        notes.append(f"This is the result of an earlier call, which ran at {result['ranAt']}.")
    if options["as_json"]:
        click.echo(json.dumps(result))
    else:
        _show_rest(result, list(cases))
    for note in notes:
        say(printable(note))
    raise SystemExit((not cases and result["exitCode"]) or int(not result["success"]))


def _program(
    paths: tuple[Path, ...], withheld: list[Path], languages: LanguageList, options: dict[str, Any]
) -> dict[str, Any]:
    """The fields of a request that follow from its program."""
    code, named = options["code"], options["language"]
    if code is not None or paths[0] == _DASH:
        uploads = paths if code is not None else paths[1:]
        code = text_of(sys.stdin.buffer.read(), "the program") if code is None else code
        return upload_fields(uploads, withheld) | {"code": code, "language": named or "python"}
    file, suffix, own = paths[0], paths[0].suffix.lower(), {}
    if suffix == ".ipynb":
        written_in, code = read_notebook(file)
        named, own = named or written_in, {"code": code, "mode": "notebook"}
    # The server refuses a word that names no language, and says which there are.
    language = (named or languages.extensions.get(suffix, suffix[1:])).lower()
    known, is_notebook = languages.named(language), bool(options["notebook"] or own)
    fields = program_fields(file, paths[1:], withheld, known, languages, is_notebook=is_notebook)
    return fields | {"language": language} | own


def _input(paths: tuple[Path, ...], options: dict[str, Any]) -> str | None:
    if options["stdin"]:
        return text_of(options["stdin"].read(), "--stdin")
    is_program = options["code"] is None and paths[0] == _DASH
    return None if is_program or options["cases"] or options["no_stdin"] else piped()


def _cases(
    options: dict[str, Any], languages: LanguageList, out: Path
) -> tuple[dict[str, Any], list[Path]]:
    """By name; and the files that hold their answers, which no solution may be given."""
    if not (given := options["cases"]):
        return {}, []
    # An earlier call's request holds its answers too.
    withheld = [*(out / name for name in _RECEIPT_FILES), *filter(None, [options["checker"]])]
    if not given.is_dir():
        return read_cases(given), [given, *withheld]
    found, is_exact = find_cases(given, languages.extensions), options["compare"] == "exact"
    cases = {name: read_case(each, is_exact=is_exact) for name, each in found.items()}
    return cases, [*(path for each in found.values() for path in each), *withheld]


def _checker(file: Path, languages: LanguageList) -> dict[str, Any]:
    """With the headers beside it, such as testlib.h."""
    suffix = file.suffix.lower()
    own = {"language": languages.extensions.get(suffix, suffix[1:])}
    headers = [
        {"path": it.name, "content": text_of(it.read_bytes(), it)} for it in file.parent.glob("*.h")
    ]
    return own | {"code": text_of(file.read_bytes(), file), "files": headers}


def _request(
    paths: tuple[Path, ...],
    cases: dict[str, Any],
    withheld: list[Path],
    languages: LanguageList,
    options: dict[str, Any],
) -> dict[str, Any]:
    program = _program(paths, withheld, languages, options)
    if options["arguments"]:
        program["args"] = [*program.get("args", ()), *options["arguments"]]
    request = program | {
        "tier": options["tier"] and options["tier"].lower(),
        "stdin": _input(paths, options),
        "timeoutSecs": options["timeout"],
        "mode": "notebook" if options["notebook"] else program.get("mode"),
        "cases": list(cases.values()) or None,
        "caseTimeoutSecs": options["case_timeout"],
        "compare": options["compare"],
        "tolerance": options["tolerance"],
    }
    given = {name: options[name] for name in ("metered", "receipt", "packages", "function")}
    given["checker"] = options["checker"] and _checker(options["checker"], languages)
    given["stopAtFailure"] = options["stop_at_failure"]
    given["compilerOptions"] = (options["compiler_options"] or "").split()
    return request | {name: value for name, value in given.items() if value}


def _show_rest(result: dict[str, Any], cases: list[str]) -> None:
    """What was not shown as it was printed."""
    if cases:
        if result["status"] != "compile_error":
            click.echo(table(cases, result["cases"]))
        show_output("stdout", result["stdout"])
        show_output("stderr", result["stderr"])
    show_output("stderr", result["output"][len(result["stdout"] + result["stderr"]) :])
