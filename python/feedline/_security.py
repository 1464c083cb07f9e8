import os
from collections.abc import Sequence
from dataclasses import dataclass

from feedline import _native


@dataclass(frozen=True, kw_only=True)
class Security:
    """Whom a server admits, and what a client shows, as the flags of the same names.

    TLS and the token come from the folder in FEEDLINE_CREDENTIALS where they are not set here.
    `allow_from` is a list, or one comma-separated string. docs/security.md describes them all.
    """

    tls_cert: str | os.PathLike[str] = ""
    tls_key: str | os.PathLike[str] = ""
    tls_ca: str | os.PathLike[str] = ""
    tls_server_name: str = ""
    mutual_tls: bool = False
    token_file: str | os.PathLike[str] = ""
    allow_from: str | Sequence[str] = ()
    plaintext_token: bool = False

    def __post_init__(self) -> None:
        entries = self.allow_from
        if isinstance(entries, str):
            entries = entries.split(",") if entries.strip() else ()
        # A tuple, since clients are kept by their settings.
        object.__setattr__(self, "allow_from", tuple(str(entry).strip() for entry in entries))


def to_native(security: Security) -> _native.Security:
    return _native.Security(
        os.fspath(security.tls_cert),
        os.fspath(security.tls_key),
        os.fspath(security.tls_ca),
        security.tls_server_name,
        security.mutual_tls,
        os.fspath(security.token_file),
        list(security.allow_from),
        security.plaintext_token,
    )
