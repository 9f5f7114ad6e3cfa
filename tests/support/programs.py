"""A request's body as the program that it asks for."""

from app.executions.request import check_run
from app.sandbox.languages import LANGUAGES
from app.web import contract
from tollbox.contract.runs import ExecuteRequest


def read_program(fields, tier, languages=LANGUAGES):
    asked = contract.convert(ExecuteRequest, {"tier": tier.name} | fields, languages)
    return check_run(asked, tier, languages).program()
