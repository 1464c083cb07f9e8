"""Status codes as exceptions."""

import re
import reprlib

# gRPC's, which are also TensorFlow's, in the order of their numbers.
CODES = (
    *("OK", "CANCELLED", "UNKNOWN", "INVALID_ARGUMENT", "DEADLINE_EXCEEDED", "NOT_FOUND"),
    *("ALREADY_EXISTS", "PERMISSION_DENIED", "RESOURCE_EXHAUSTED", "FAILED_PRECONDITION"),
    *("ABORTED", "OUT_OF_RANGE", "UNIMPLEMENTED", "INTERNAL", "UNAVAILABLE", "DATA_LOSS"),
    "UNAUTHENTICATED",
)


class Error(Exception):
    """A failure of the service, of the pipeline, or of the arguments that you gave.

    Attributes:
        code: The name of a gRPC status, such as "NOT_FOUND". If it is "INVALID_ARGUMENT", the error
            is a ValueError too.
        final: False if the error took the place of one element, so that you may go on reading.
    """

    __module__ = "feedline"

    code = "UNKNOWN"
    final = True

    def __new__(cls, message: str, code: str = "UNKNOWN", final: bool = True) -> "Error":
        return super().__new__(_KINDS.get((code, final), cls) if cls is Error else cls, message)

    def __init__(self, message: str, code: str | None = None, final: bool | None = None) -> None:
        super().__init__(message)
        self.code = self.code if code is None else code
        self.final = self.final if final is None else final


class InvalidArgumentError(Error, ValueError):
    code = "INVALID_ARGUMENT"


class WrongKindError(InvalidArgumentError, TypeError):
    @classmethod
    def of(cls, name: str, value: object, wanted: str) -> "WrongKindError":
        return cls(
            f"{name} is {reprlib.repr(value)}, of type {type(value).__name__}. Give {wanted}."
        )


def _define(code: str, final: bool) -> type[Error]:
    """A DataLoader raises a worker's error again from only its class and its text."""
    name = code.title().replace("_", "") + ("Error" if final else "ElementError")
    base = InvalidArgumentError if code == "INVALID_ARGUMENT" else Error
    attributes = {"code": code, "final": final, "__module__": __name__}
    # Pickle finds a class by its name.
    kind: type[Error] = globals().setdefault(name, type(name, (base,), attributes))
    return kind


_KINDS = {(code, final): _define(code, final) for code in CODES[1:] for final in (True, False)}


def code_in_traceback(text: str) -> str | None:
    """The code of the last of these errors that a printed traceback names."""
    codes = {kind.__name__: code for (code, _), kind in _KINDS.items()}
    names = re.findall(rf"^\s*{re.escape(__name__)}\.(\w+): ", text, re.MULTILINE)
    return codes.get(names[-1]) if names else None


def from_status(number: int, message: bytes, final: bool) -> Error:
    """Called by the native module. A pipeline's message may quote data that is not text."""
    return Error(message.decode(errors="backslashreplace"), CODES[number], final)
