import os
from collections.abc import Sequence
from dataclasses import dataclass

from feedline import _native


@dataclass(frozen=True, kw_only=True)
class Security:
    """Says whom a server admits, and how a client proves who it is. See docs/security.md.

    If TLS or the token is not set here, it comes from the folder that FEEDLINE_CREDENTIALS names.

    Attributes:
        tls_cert: The path of a PEM certificate chain. A server that has one speaks only TLS.
        tls_key: The path of that certificate's key.
        tls_ca: The path of the authorities to trust. It makes a client use TLS.
        tls_server_name: The name to expect in servers' certificates, in place of the dialled host.
        mutual_tls: Makes a server refuse peers that have no certificate signed by `tls_ca`.
        token_file: The path of a secret that every call must show.
        allow_from: The networks, addresses or hosts that a server admits, as a list or as one
            comma-separated string.
        plaintext_token: Lets the token cross the network without TLS.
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
