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
    """Each job's addresses in the order of its tasks, and how many replacements there have been."""

    jobs: dict[str, list[str]]
    generation: int

    def tf_config(self, job: str, index: int) -> str:
        """The value of TF_CONFIG for one task. It leaves out `dispatcher` and `data_worker`."""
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
    """Waits until the file leads to its own cluster's dispatcher, and returns "grpc://HOST:PORT"."""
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
    """Tells the dispatcher where a task is, and returns that "HOST:PORT".

    The default `address` is a free port on the interface that reaches the dispatcher. Giving the
    same address again changes nothing; another replaces the task, and raises the generation.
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
    """Waits for tasks to register. On time-out, the `Error` names those that are missing.

    Args:
        service: The dispatcher, as "grpc://HOST:PORT".
        expect: How many tasks each job has. The result holds exactly these. By default it holds
            all that have registered, once no index below one of them is missing.
        min_generation: Also waits until there have been this many replacements.
        timeout: Seconds to wait in all, for the dispatcher too.
    """
    dispatcher = Service.of(service, security).address
    sizes = [(job, operator.index(size)) for job, size in (expect or {}).items()]
    return ClusterSpec(
        *_native.cluster_spec(
            dispatcher, *_terms(security, timeout), sizes, operator.index(min_generation)
        )
    )
