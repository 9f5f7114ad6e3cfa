"""The ways in which a request is turned down. Each has a stable code and names its cause."""

from typing import Any


class RefusalError(Exception):
    status = 500
    retry_after: int | None = None

    def __init__(self, code: str, message: str, **details: Any) -> None:
        super().__init__(message)
        self.code, self.message, self.details = code, message, details

    def describe(self) -> dict[str, Any]:
        # `error` is where the clients of the services that we stand in for look.
        return {"code": self.code, "message": self.message, "error": self.message, **self.details}


class InvalidError(RefusalError):
    status = 400


class UnauthorizedError(RefusalError):
    status = 401


class UnpaidError(RefusalError):
    status = 402


class ForbiddenError(RefusalError):
    status = 403


class MissingError(RefusalError):
    status = 404


class ConflictError(RefusalError):
    status = 409


class GoneError(RefusalError):
    status = 410


class TooLargeError(RefusalError):
    status = 413


class TooManyError(RefusalError):
    status = 429
    retry_after = 2


class UnavailableError(RefusalError):
    status = 503
    retry_after = 2
