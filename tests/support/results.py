"""A request for each status that a run can end in, and the check of its answer."""

from harness.services import program
from tests.support.schemas import fitting

EVERY_STATUS = [
    ("ok", program(r"printf '\xff' | tee out/a b; echo >out/c", "bash")),
    ("error", program("import absent")),
    ("timeout", program("sleep 9", "bash", timeoutSecs=0.05)),
    ("memory_limit", program("b'x' * 10**9")),
    ("output_limit", program("yes", "bash")),
]


def check_result(reply, status):
    assert (reply.status_code, reply.json()["status"]) == (200, status)
    assert reply.json()["success"] is (status == "ok")
    fitting("execute-response", reply.json())
