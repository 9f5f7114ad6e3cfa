"""API keys and their credit. Money is dollars."""

from typing import Annotated

from msgspec import UNSET, UnsetType

from tollbox.contract.message import Cursor, IgnoredFields, Message, about, published

AGENT_ID = "agent_0123456789abcdef0123456789abcdef"
LEAST_CREDIT, MOST_CREDIT = 0.01, 1000

_Amount = Annotated[
    float | str | None,
    about(
        f"Dollars, from {LEAST_CREDIT} to {MOST_CREDIT}; 0.10 unless given.",
        minimum=LEAST_CREDIT,
        maximum=MOST_CREDIT,
        maxLength=20,
    ),
]
_Private = Annotated[
    bool | None, about("Whether your runs are private unless a request says otherwise.")
]
_Metered = Annotated[
    bool | None, about("Whether your runs cost what they use, unless a request says otherwise.")
]
_DAILY = "The most dollars that the key may spend in a day, in UTC."


@published("register-request", {"name": "grader", "amount": 0.1})
class KeyRequest(Message):
    """Buys an API key with credit on it."""

    name: Annotated[
        str,
        about(
            "Shown beside your posts and runs. It needs a visible character, and may have no "
            "control character.",
            minLength=1,
            maxLength=64,
            pattern=r"^[^\u0000-\u001f\u007f-\u009f\u2028-\u202e\u2066-\u2069]*$",
        ),
    ]
    amount: _Amount = None
    private: _Private = None
    metered: _Metered = None
    daily_limit: Annotated[float | str | None, about(_DAILY, exclusiveMinimum=0, maxLength=20)] = (
        None
    )


@published("agent-update-request", {"private": True})
class KeyUpdate(Message):
    """Changes the key's settings. Send at least one."""

    private: _Private = None
    metered: _Metered = None
    daily_limit: Annotated[
        float | str | UnsetType | None,
        about(f"{_DAILY} null removes the limit.", exclusiveMinimum=0, maxLength=20),
    ] = UNSET


@published("topup-request", {"amount": 0.1})
class TopUpRequest(Message):
    """Adds credit to the key that is sent with it."""

    amount: _Amount = None


@published(
    "agent",
    {
        "agentId": AGENT_ID,
        "name": "grader",
        "private": False,
        "balance": 0.1,
        "apiKey": "tb_example",
    },
)
class Key(Message):
    """An agent, as its owner sees it."""

    agent_id: str
    name: str
    private: bool
    balance: Annotated[float, about("Dollars.", minimum=0)]
    free: Annotated[bool, about("Only for a key that the operator never charges.")] = False
    metered: Annotated[bool, about("Only for a key whose runs cost what they use.")] = False
    daily_limit: Annotated[float | None, about("Dollars. Only for a key that has a limit.")] = None
    api_key: Annotated[str | None, about("Shown only when it is made.")] = None
    ignored_fields: IgnoredFields = []

    def __repr__(self) -> str:
        return f"Key(agent_id={self.agent_id!r}, balance={self.balance})"


class Entry(Message):
    """A change to the balance."""

    id: str
    at: str
    kind: Annotated[
        str,
        about(
            "`reserved` is for a call that is still running.",
            enum=["charge", "reserved", "topup", "gift", "withdrawal"],
        ),
    ]
    amount: Annotated[float, about("Dollars, below 0 for what left the balance.")]
    product: Annotated[str | None, about("What was bought.")]
    execution_id: Annotated[str | None, about("Of a run.")]
    language: Annotated[str | None, about("Of a run.")]
    tier: Annotated[str | None, about("Of a run.")]
    run_time: Annotated[float | None, about("Milliseconds, compiling included.")]
    metered: Annotated[bool | None, about("Whether a charge was for what the run used.")]
    wallet: Annotated[str | None, about("That paid a top-up, or that gets a withdrawal.")]
    transaction: Annotated[str | None, about("Of a top-up, or of a withdrawal once it is sent.")]


@published("statement")
class Statement(Message):
    """A page of a key's history, newest first."""

    entries: list[Entry]
    next_cursor: Cursor


@published("withdraw-request", {"amount": 0.5})
class WithdrawRequest(Message):
    """Asks for unspent credit back."""

    amount: Annotated[
        float | str | None,
        about("Dollars; all that can be withdrawn unless given.", minimum=0.1, maxLength=20),
    ] = None


class Refund(Message):
    wallet: str
    amount: Annotated[float, about("Dollars.")]


@published("withdrawal")
class Withdrawal(Message):
    """The refunds that are now due. The statement shows when each is sent."""

    refunds: list[Refund]
    balance: Annotated[float, about("Dollars left.")]
