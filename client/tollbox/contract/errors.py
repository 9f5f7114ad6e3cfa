"""The errors that a request can get. Each has a status, a stable code and names its cause."""

from typing import Any


class ReceiptError(ValueError):
    """A receipt does not hold. The message says what does not match."""


class ApiError(Exception):
    status = 500
    retry_after: int | None = None

    def __init__(self, code: str, message: str, **details: Any) -> None:
        super().__init__(message)
        self.code, self.message, self.details = code, message, details

    def describe(self) -> dict[str, Any]:
        # `error` is where the clients of the services that we stand in for look.
        return {"code": self.code, "message": self.message, "error": self.message, **self.details}


class InvalidError(ApiError):
    status = 400


class UnauthorizedError(ApiError):
    status = 401


class UnpaidError(ApiError):
    status = 402


class ForbiddenError(ApiError):
    status = 403


class MissingError(ApiError):
    status = 404


class ConflictError(ApiError):
    status = 409


class GoneError(ApiError):
    status = 410


class TooLargeError(ApiError):
    status = 413


class TooManyError(ApiError):
    status = 429
    retry_after = 2


class UnavailableError(ApiError):
    status = 503
    retry_after = 2
