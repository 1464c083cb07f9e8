"""Two hosts on one machine, joined by a wire that delays every packet.

A process carries the packets between two TUN devices, since many kernels lack netem.
"""

import collections
import fcntl
import os
import select
import struct
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from harness.cluster import DIE_WITH_PARENT
from harness.hosts import Host, ip, namespace

# Packets as large as TCP's offloads make them, so that carrying them costs little.
MTU = 65_000
_TUNSETIFF = 0x400454CA
_IFF_TUN_WITHOUT_HEADER = 0x1001


@contextmanager
def distant_pair(one_way_seconds: float) -> Iterator[list[Host]]:
    """The hosts reach each other, and nothing else."""
    hosts = [Host(f"feedline-{os.getpid()}-far{n}", f"10.78.0.{n}") for n in (1, 2)]
    with ExitStack() as stack:
        names = [stack.enter_context(namespace(host.namespace)) for host in hosts]
        command = [*DIE_WITH_PARENT, sys.executable, "-m", __name__, str(one_way_seconds), *names]
        carrier = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE))
        stack.callback(carrier.kill)
        assert carrier.stdout is not None
        carrier.stdout.readline()
        for host in hosts:
            ip(f"-n {host.namespace} address add {host.ip}/24 dev wire")
            ip(f"-n {host.namespace} link set wire up mtu {MTU} txqueuelen 10000")
            ip(f"-n {host.namespace} link set lo up")
        yield hosts


def _open_wire(name: str) -> int:
    with open(f"/run/netns/{name}") as handle:
        os.setns(handle, os.CLONE_NEWNET)
    wire = os.open("/dev/net/tun", os.O_RDWR | os.O_NONBLOCK)
    fcntl.ioctl(wire, _TUNSETIFF, struct.pack("16sH22x", b"wire", _IFF_TUN_WITHOUT_HEADER))
    return wire


def _carry(delay: float, one: int, other: int) -> None:
    far_end = {one: other, other: one}
    in_flight: collections.deque[tuple[float, int, bytes]] = collections.deque()
    while True:
        wait = max(in_flight[0][0] - time.monotonic(), 0) if in_flight else None
        for wire in select.select([one, other], [], [], wait)[0]:
            in_flight.append((time.monotonic() + delay, far_end[wire], os.read(wire, MTU)))
        while in_flight and in_flight[0][0] <= time.monotonic():
            _, wire, packet = in_flight.popleft()
            # The device may not be up yet.
            with suppress(OSError):
                os.write(wire, packet)


if __name__ == "__main__":
    wires = [_open_wire(name) for name in sys.argv[2:]]
    print("ready", flush=True)
    _carry(float(sys.argv[1]), *wires)
