"""SandboxFusion's request and answer. Times are seconds."""

from typing import Annotated

from msgspec import Struct, field

from tollbox.contract.message import CHOICES, about, published

_IN_BASE64 = "Contents in base64, by path."


@published("sandboxfusion-request", {"code": "print(6 * 7)", "language": "python"})
class RunCodeRequest(Struct):
    """A program, as SandboxFusion's run_code takes it."""

    code: Annotated[str, about("Up to 1 MiB.")]
    language: Annotated[str, about("Any letter case; nodejs also works.", enum=CHOICES)]
    stdin: Annotated[str, about("Up to 16 MiB.")] = ""
    run_timeout: Annotated[
        float, about("Seconds; 10 unless given.", exclusiveMinimum=0, maximum=300)
    ] = 10.0
    compile_timeout: Annotated[
        int | float,
        about("Seconds; 10 unless given. More than 30 counts as 30.", exclusiveMinimum=0),
    ] = 10
    memory_limit: Annotated[float, about("Above 512, the next tier and its price apply.")] = field(
        default=0, name="memory_limit_MB"
    )
    files: Annotated[dict[str, str | None], about(_IN_BASE64, maxProperties=1000)] = {}
    fetch_files: Annotated[
        list[str], about("Paths in the working directory to return.", maxItems=100)
    ] = []


class Step(Struct, omit_defaults=True):
    status: Annotated[str, about(enum=["Finished", "TimeLimitExceeded"])]
    return_code: int | None
    execution_time: Annotated[float, about("Seconds.")]
    stdout: str
    stderr: str
    cpu_time: float | None = None


@published(
    "sandboxfusion-response",
    {
        "status": "Success",
        "message": "",
        "compile_result": None,
        "run_result": {
            "status": "Finished",
            "execution_time": 0.004,
            "return_code": 0,
            "stdout": "42\n",
            "stderr": "",
        },
        "executor_pod_name": None,
        "files": {},
        "charged": 0.02,
    },
)
class RunCodeResult(Struct):
    """What a program did, as SandboxFusion's run_code says it. It also has the paid call's
    `balance` and, on a retry, `repeated` and `ranAt`."""

    status: Annotated[str, about(enum=["Success", "Failed"])]
    message: Annotated[str, about("A sentence, if a limit stopped it.")]
    compile_result: Step | None
    run_result: Step | None
    executor_pod_name: None
    files: Annotated[dict[str, str], about(_IN_BASE64)]
    charged: Annotated[float | None, about("What the run cost, in dollars.", minimum=0)]
