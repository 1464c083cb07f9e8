"""Keeps a port for a server that will start on it, while other tests take ports of their own."""

import socket
from contextlib import suppress

_held: list[socket.socket] = []


def reserve_port(port: int = 0) -> int:
    """Returns `port`, or a free one for 0, and holds it until this process ends.

    Linux gives a bound port to nobody who asks for any port. A server that names it and sets
    SO_REUSEADDR, as Feedline's and gRPC's do, can still listen on it.
    """
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    _held.append(holder)
    # A server in another network namespace may have a number that is in use in this one.
    with suppress(OSError):
        holder.bind(("127.0.0.1", port))
    return port or int(holder.getsockname()[1])
