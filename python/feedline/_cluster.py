"""The rendezvous, through which a cluster's tasks find the dispatcher and each other."""

import operator
import os
from collections.abc import Mapping
from dataclasses import dataclass

from feedline import _native, _process
from feedline._errors import InvalidArgumentError
from feedline._request import Address, Service
from feedline._security import Security, to_native

DEFAULT_TIMEOUT = 900.0


@dataclass(frozen=True)
class ClusterSpec:
    """The addresses of a cluster's processes, as `cluster_spec` returns them.

    Attributes:
        jobs: For each role, such as "worker" or "ps", its tasks' addresses in index order.
        generation: How many times a task has been replaced by one with another address.
    """

    jobs: dict[str, list[str]]
    generation: int

    def tf_config(self, job: str, index: int) -> str:
        """Returns the value of the variable TF_CONFIG for the task with this job and index.

        It leaves out the jobs `dispatcher` and `data_worker`, which are Feedline's own.
        """
        return _native.tf_config(self.jobs, job, operator.index(index))


class ClusterAddress(str):
    """A "grpc://HOST:PORT" that also knows its cluster. Feedline's readers refuse any other."""

    with_cluster: str


def _terms(security: Security | None, timeout: float) -> tuple[_native.Security, float]:
    if not timeout >= 0:
        raise InvalidArgumentError(f"timeout is {timeout}. Give 0 or more seconds, or math.inf.")
    _process.claim_grpc()
    return to_native(security or Security()), timeout


def wait_for_dispatcher(
    address_file: str | os.PathLike[str],
    *,
    timeout: float = DEFAULT_TIMEOUT,
    security: Security | None = None,
) -> str:
    """Waits for the dispatcher that writes `address_file`, and returns its "grpc://HOST:PORT".

    The file need not exist yet, and one that was left by a crash is harmless. A Feedline reader
    that is given the result refuses any other cluster at that address. Raises `feedline.Error`
    after `timeout` seconds.
    """
    path = os.fspath(address_file)
    if not path:
        raise InvalidArgumentError("address_file is empty. Give the dispatcher's address_file.")
    plain, with_cluster = _native.wait_for_dispatcher(path, *_terms(security, timeout))
    address = ClusterAddress(f"grpc://{plain}")
    address.with_cluster = with_cluster
    return address


def register_task(
    service: Address,
    job: str,
    index: int,
    address: str | None = None,
    *,
    timeout: float = DEFAULT_TIMEOUT,
    security: Security | None = None,
) -> str:
    """Tells the dispatcher the address of one process of a cluster, and returns that "HOST:PORT".

    The other processes learn it from `cluster_spec`. Registering the same address again changes
    nothing. Registering another replaces the task, and raises the cluster's generation.

    Args:
        service: The dispatcher, as "grpc://HOST:PORT".
        job: The process's role, such as "worker" or "ps".
        index: Its place among the tasks of that job, from 0.
        address: What the others should dial. The default is a free port on the interface that
            reaches the dispatcher.
        timeout: Seconds to wait for the dispatcher.
        security: TLS and the token. By default they come from FEEDLINE_CREDENTIALS.
    """
    dispatcher = Service.of(service, security).address
    return _native.register_task(
        dispatcher, *_terms(security, timeout), job, operator.index(index), address or ""
    )


def cluster_spec(
    service: Address,
    expect: Mapping[str, int] | None = None,
    *,
    min_generation: int = 0,
    timeout: float = DEFAULT_TIMEOUT,
    security: Security | None = None,
) -> ClusterSpec:
    """Waits for a cluster's processes to call `register_task`, and returns their addresses.

    If the time runs out, it raises a `feedline.Error` that names the missing tasks.

    Args:
        service: The dispatcher, as "grpc://HOST:PORT".
        expect: How many tasks each job has, as in {"worker": 2}. The result holds exactly these. By
            default it holds every registered task, once no job has a gap in its indices.
        min_generation: Also waits until tasks have been replaced this many times.
        timeout: Seconds to wait in all, including the wait for the dispatcher.
        security: TLS and the token. By default they come from FEEDLINE_CREDENTIALS.
    """
    dispatcher = Service.of(service, security).address
    sizes = [(job, operator.index(size)) for job, size in (expect or {}).items()]
    return ClusterSpec(
        *_native.cluster_spec(
            dispatcher, *_terms(security, timeout), sizes, operator.index(min_generation)
        )
    )
