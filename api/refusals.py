"""Errors as Discord's REST API answers them."""

from http import HTTPStatus

from shardline.schemas.codes import ErrorCode
from shardline.schemas.flags import Permission, names
from shardline.schemas.json_text import Payload
from shardline.schemas.shape import MisfitError


class RefusalError(Exception):
    def __init__(self, status: int, code: int, message: str, errors: Payload | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.body: Payload = {"message": message, "code": int(code)}
        if errors is not None:
            self.body["errors"] = errors


class FieldError(MisfitError):
    """A misfit that has one of Discord's names."""

    def __init__(self, code: str, expected: str) -> None:
        super().__init__(expected)
        self.code = code


def invalid_form(misfit: MisfitError) -> RefusalError:
    reason = str(misfit.args[0])
    if isinstance(misfit, FieldError):
        code = misfit.code
    else:
        code = "BASE_TYPE_REQUIRED" if reason == "is required" else "BASE_TYPE_INVALID"
    errors: Payload = {"_errors": [{"code": code, "message": reason}]}
    for step in reversed(misfit.path):
        errors = {step: errors}
    return RefusalError(
        HTTPStatus.BAD_REQUEST, ErrorCode.INVALID_FORM_BODY, "Invalid Form Body", errors
    )


def not_supported(what: str, status: int = HTTPStatus.BAD_REQUEST) -> RefusalError:
    """A 4xx, because libraries retry a 501 as they do any 5xx."""
    return RefusalError(status, ErrorCode.GENERAL, f"{what}: not supported by Shardline")


def unavailable(reason: str) -> RefusalError:
    status = HTTPStatus.SERVICE_UNAVAILABLE
    return RefusalError(status, ErrorCode.SERVICE_UNAVAILABLE, f"Service Unavailable: {reason}")


def no_access(reason: str) -> RefusalError:
    return RefusalError(HTTPStatus.FORBIDDEN, ErrorCode.MISSING_ACCESS, f"Missing Access: {reason}")


def require(held: int, needed: int, code: int = ErrorCode.MISSING_PERMISSIONS) -> None:
    """Raises a 403 that names what is missing."""
    missing = needed & ~held
    if missing & Permission.VIEW_CHANNEL:
        raise no_access("the bot lacks VIEW_CHANNEL")
    if missing:
        lacking = ", ".join(names(Permission, missing))
        raise RefusalError(
            HTTPStatus.FORBIDDEN, code, f"Missing Permissions: the bot lacks {lacking}"
        )
