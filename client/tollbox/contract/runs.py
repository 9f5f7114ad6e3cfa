"""The paid call: a program, and what came of it. Times are milliseconds, and money is dollars."""

import base64
from typing import Annotated, Any, Literal

from msgspec import UNSET, UnsetType

from tollbox.contract.message import CHOICES, Balance, IgnoredFields, Message, about, published

STATUSES = ["ok", "error", "timeout", "memory_limit", "output_limit", "compile_error"]
RUN_ID = "exec_0123456789abcdef0123456789abcdef"

Language = Annotated[
    str, about("Any letter case; usual short names such as js, py and sh also work.", enum=CHOICES)
]
Tier = Annotated[str, about("The sandbox's size. Any letter case.", enum=CHOICES)]
OptionalTier = Annotated[
    str | None, about("The sandbox's size; standard unless given. Any letter case.", enum=CHOICES)
]
Env = Annotated[dict[str, str], about("Environment variables, by name.", maxProperties=1000)]


class Upload(Message):
    path: Annotated[str, about("Relative to the working directory.", minLength=1, maxLength=1024)]
    content: str
    encoding: Annotated[str, about("utf-8 unless given.", enum=["utf-8", "base64"])] = "utf-8"


class Case(Message):
    stdin: Annotated[str | None, about("Up to 16 MiB. The default is the request's own.")] = None
    expected_output: Annotated[
        str | None, about("What it must print. Without one, exit code 0 passes.")
    ] = None
    args: Annotated[list[str] | None, about("The default is the request's own.", maxItems=1000)] = (
        None
    )
    arguments: Annotated[
        list[Any] | None, about("With `function`: the JSON values to call it with.", maxItems=100)
    ] = None
    expected_return: Annotated[Any, about("With `arguments`: the JSON that it must return.")] = (
        UNSET
    )
    test: Annotated[
        str | None,
        about(
            "Python, JavaScript or TypeScript that runs after the solution, such as an assert. It "
            "passes only if it reaches its end.",
            minLength=1,
        ),
    ] = None


class Checker(Message):
    """Judges each output. Its arguments are the paths of the input, the output and the expected
    output. Exit code 0 accepts."""

    language: Annotated[str, about("Any of the server's.")]
    code: Annotated[str, about(minLength=1)]
    files: Annotated[list[Upload], about("Such as testlib.h.", maxItems=100)] = []


class ProgramRequest(Message, kw_only=True):
    """The fields of every request that runs a program in a fresh sandbox."""

    code: Annotated[str, about("The program, up to 1 MiB.", minLength=1)]
    language: Language
    stdin: Annotated[str, about("Standard input, passed unchanged, up to 1 MiB.")] = ""
    timeout_secs: Annotated[
        float | None,
        about("Up to the tier's time limit, which is the default.", exclusiveMinimum=0),
    ] = None
    files: Annotated[
        list[Upload], about("Files for the working directory, up to 16 MiB in all.", maxItems=1000)
    ] = []
    packages: Annotated[
        list[str],
        about(
            "Requirements to install first, such as web3==7.* or npm:viem@2. A bare name is from "
            "the language's own registry. A well-known import needs none.",
            maxItems=50,
        ),
    ] = []
    mode: Annotated[
        str,
        about(
            "script, the default, is `python main.py`. notebook runs Python as a Jupyter cell: the "
            "last expression is printed, and every figure and written file comes back. Use "
            "notebook for analysis and charts.",
            enum=["script", "notebook"],
        ),
    ] = "script"
    args: Annotated[
        list[str], about("Command-line arguments. With env, up to 64 KiB.", maxItems=1000)
    ] = []
    env: Env = {}
    compiler_options: Annotated[
        list[str],
        about("For C and C++: a standard and flags, such as -std=c++17 and -O0.", maxItems=50),
    ] = []
    metered: Annotated[
        bool | None,
        about(
            "Paying from credit: charge what the run used, up to the listed price. Default: the "
            "key's own setting."
        ),
    ] = None


@published(
    "execute-request",
    {
        "code": "const nums = [1,2,3]; console.log(nums.reduce((a,b) => a+b, 0));",
        "tier": "standard",
        "language": "javascript",
    },
    {
        "code": "sum(map(int, open('numbers.txt')))",
        "tier": "basic",
        "language": "python",
        "mode": "notebook",
        "files": [{"path": "numbers.txt", "content": "40\n2\n"}],
    },
    {
        "code": "print(2 * int(input()))",
        "tier": "basic",
        "language": "python",
        "cases": [{"stdin": "4", "expectedOutput": "8"}, {"stdin": "21", "expectedOutput": "42"}],
    },
)
class ExecuteRequest(ProgramRequest, kw_only=True):
    """A program to run in a fresh sandbox."""

    tier: OptionalTier = None
    cases: Annotated[
        list[Case] | None,
        about(
            "Test cases. The program is compiled once, and runs afresh for each, all for one "
            "price. timeoutSecs is for them all.",
            minItems=1,
            maxItems=500,
        ),
    ] = None
    case_timeout_secs: Annotated[
        float | None,
        about("CPU time for each case; 2 unless given.", exclusiveMinimum=0, maximum=300),
    ] = None
    compare: Annotated[
        Literal["lines", "tokens", "exact"] | None,
        about(
            "lines, the default, ignores white space at the end of each line and of the output. "
            "tokens ignores how words are separated. exact ignores nothing.",
            enum=["lines", "tokens", "exact"],
            type="string",
        ),
    ] = None
    tolerance: Annotated[
        float | None,
        about(
            "Numbers in the output may differ from those expected by this much, absolutely or "
            "relatively. Two integers must be equal.",
            minimum=0,
            maximum=1_000_000,
        ),
    ] = None
    function: Annotated[
        str | None,
        about(
            "The function, or the method of Solution, that each case calls with its `arguments`. "
            "For Python, JavaScript and TypeScript.",
            pattern=r"^[A-Za-z_$][A-Za-z0-9_$]{0,199}$",
        ),
    ] = None
    checker: Checker | None = None
    stop_at_failure: Annotated[bool, about("Skip the cases after the first that fails.")] = False
    receipt: Annotated[bool, about("Add a signed receipt over this request and its result.")] = (
        False
    )


class File(Message):
    path: str
    content: str
    encoding: Annotated[str, about(enum=["utf-8", "base64"])]

    @property
    def data(self) -> bytes:
        is_base64 = self.encoding == "base64"
        return base64.b64decode(self.content) if is_base64 else self.content.encode()

    @property
    def size(self) -> int:
        if self.encoding == "base64":
            return len(self.content.rstrip("=")) * 3 // 4
        return len(self.content.encode())


class OmittedFile(Message):
    path: str
    reason: str


class CaseResult(Message):
    status: Annotated[
        str,
        about(
            "A wrong answer is ok, but has not passed.",
            enum=[*STATUSES[:-1], "checker_error", "skipped"],
        ),
    ]
    passed: bool
    stdout: str
    stderr: str
    exit_code: int | None
    execution_time: float
    cpu_time: float | None
    truncated: Annotated[bool, about("Its output is cut short here. All of it was judged.")] = False
    returned: Annotated[Any, about("What the function returned, if that is short.")] = UNSET
    message: Annotated[str | None, about("What the checker said, or why it failed.")] = None


class Receipt(Message):
    """The operator's EIP-712 statement, if the request asked for one."""

    request_hash: Annotated[str, about("SHA-256 of the request's RFC 8785 JSON.")]
    result_hash: Annotated[
        str, about("The same of this result, without `receipt`, `balance`, `repeated` and `ranAt`.")
    ]
    runtime: Annotated[str, about("The language and its version.")]
    payer: Annotated[str, about("A wallet's address, or an agent's id.")]
    charged: Annotated[int, about("In millionths of a dollar.")]
    issued_at: Annotated[int, about("Unix seconds.")]
    signer: Annotated[str, about("One of the addresses at /api/signers.")]
    signature: str


@published(
    "execute-response",
    {
        "success": True,
        "output": "6\n",
        "executionTime": 4.2,
        "executionId": RUN_ID,
        "status": "ok",
        "exitCode": 0,
        "stdout": "6\n",
        "stderr": "",
        "memoryPeak": 9437184,
        "files": [],
        "omittedFiles": [],
        "compileTime": 0,
        "cpuTime": 3.9,
        "charged": 0.02,
    },
)
class ExecuteResult(Message, kw_only=True):
    """What a program did. One that fails is still a result, and is charged."""

    success: Annotated[bool, about("Whether the status is ok, and every case passed.")]
    output: Annotated[
        str, about("Both streams as they arrived, then a sentence if a limit stopped the program.")
    ]
    execution_time: Annotated[
        float, about("Milliseconds, measured outside the sandbox, without compiling.", minimum=0)
    ]
    # A result that 0.1.0 stored lacks these two.
    compile_time: (
        Annotated[float, about("Milliseconds; 0 for a language that is not compiled.", minimum=0)]
        | UnsetType
    ) = UNSET
    cpu_time: Annotated[
        float | UnsetType | None,
        about(
            "Milliseconds of CPU that the program's processes used; null if it never ran, or where "
            "the kernel does not report it."
        ),
    ] = UNSET
    execution_id: Annotated[str, about(pattern="^exec_[0-9a-f]{32}$")]
    status: Annotated[str, about(enum=[*STATUSES, "checker_error"])]
    exit_code: Annotated[int, about("128 plus the signal's number, if a signal ended it.")]
    stdout: str
    stderr: str
    memory_peak: Annotated[int | None, about("Bytes; null where the kernel does not report it.")]
    files: Annotated[
        list[File],
        about(
            "What the program wrote under out/, and the figures that it showed. In notebook mode, "
            "all that it wrote in its working directory.",
            maxItems=100,
        ),
    ]
    omitted_files: Annotated[
        list[OmittedFile], about("Files that were written but not returned, and why.")
    ]
    hint: Annotated[str | None, about("Advice, when the program met a wall of the sandbox.")] = None
    packages: Annotated[
        list[str], about("The versions that were fetched for it, with their dependencies.")
    ] = []
    passed: Annotated[int | None, about("With cases: how many passed.", minimum=0)] = None
    cases: Annotated[list[CaseResult], about("With cases: each one's result, in order.")] = []
    private: Annotated[
        bool | None, about("For a recorded run: whether only you can see the run.")
    ] = None
    charged: Annotated[float | None, about("What the run cost, in dollars.", minimum=0)] = None
    receipt: Receipt | None = None
    repeated: Annotated[
        bool, about("Only if the program did not run for this call: an earlier call's result.")
    ] = False
    ran_at: Annotated[str | None, about("Only with `repeated`: when the program ran, in UTC.")] = (
        None
    )
    balance: Balance = None
    ignored_fields: IgnoredFields = []


class Signer(Message):
    address: str
    since: Annotated[str, about("When it was first used.")]


@published("signers")
class Signers(Message):
    """The keys that sign, or have signed, this service's receipts."""

    current: Annotated[str, about("The address that signs now.")]
    signers: list[Signer]
