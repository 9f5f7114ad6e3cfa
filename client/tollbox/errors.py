"""The errors that a buyer can get."""

from typing import Any


class TollboxError(Exception):
    """`code` is the server's stable name for the cause. `status` is HTTP's, or 0 if the error
    arose in the client."""

    def __init__(self, code: str, message: str, status: int = 0) -> None:
        super().__init__(f"{status}: {message}" if status else message)
        self.code, self.message, self.status = code, message, status


class SpendCapError(TollboxError):
    """The price is above `max_price`, or above what is left of `budget`. Nothing was paid."""

    def __init__(self, code: str, message: str, price: int) -> None:
        super().__init__(code, message)
        self.price = price


class UnfinishedError(TollboxError):
    """Every try failed, and the purchase may have been paid for. Repeating it with
    `idempotency_key` collects the result without paying twice."""

    def __init__(self, last: TollboxError, idempotency_key: str) -> None:
        super().__init__(last.code, last.message, last.status)
        self.idempotency_key = idempotency_key


class CallbackError(TollboxError):
    """`on_output` raised. The run went on to its end, and `result` is its JSON."""

    def __init__(self, cause: Exception, result: dict[str, Any]) -> None:
        super().__init__("callback_failed", f"on_output raised {cause!r}")
        self.result = result
