"""What to read and from where, checked and in the native reader's terms."""

import functools
import numbers
import operator
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from typing import Any, NamedTuple

from feedline import _native, _process
from feedline._errors import InvalidArgumentError, WrongKindError
from feedline._security import Security, to_native

# TensorFlow's ShardingPolicy, in the order of its numbers.
POLICIES = ("off", "dynamic", "file", "data", "file_or_data", "hint")
_POLICY_ALIASES = {"parallel_epochs": "off", "distributed_epoch": "dynamic"}
# Remainder, in include/feedline/client.h.
REMAINDERS = ("spread", "pad", "drop", "keep")
DEFAULT_CONNECT_TIMEOUT = 60.0

Address = str | tuple[str, str]
ProcessingMode = str | Enum
# A string, bytes, a number, or a scalar tensor of one of them.
DatasetId = Any


@dataclass(frozen=True)
class Service:
    address: str
    security: Security
    connect_timeout: float
    trainer: _process.Trainer

    @classmethod
    def of(
        cls,
        service: Address,
        security: Security | None,
        connect_timeout: float = DEFAULT_CONNECT_TIMEOUT,
    ) -> "Service":
        parts = service if isinstance(service, tuple) else (service,)
        if not all(isinstance(part, str) for part in parts):
            raise WrongKindError.of("service", service, "it as 'grpc://HOST:PORT'")
        if not isinstance(security, Security | None):
            raise WrongKindError.of("security", security, "a feedline.Security, or None")
        if not isinstance(connect_timeout, numbers.Real):
            raise WrongKindError.of("connect_timeout", connect_timeout, "a number of seconds")
        # What wait_for_dispatcher returns also names its cluster.
        address = getattr(service, "with_cluster", "://".join(parts))
        return cls(address, security or Security(), float(connect_timeout), _process.trainer())

    def native(self) -> tuple[str, _native.Security]:
        """The first two arguments of any native call that connects, which may follow at once."""
        _process.claim_grpc()
        return self.address, to_native(self.security)

    def client(self) -> _native.Client:
        # A forked child must not get its parent's from the cache.
        return (_connect if _process.can_use_grpc() else _connect.__wrapped__)(self)


@functools.lru_cache(maxsize=16)
def _connect(service: Service) -> _native.Client:
    """Clients are kept, so that the next epoch finds its connections open."""
    return _native.Client(*service.native(), service.connect_timeout, *service.trainer)


class Request(NamedTuple):
    """The argument of the native Client.read. For TensorFlow, some may be tensors."""

    dataset_id: str
    sharding: int
    job_name: str
    epoch: int = 0
    num_consumers: int = 0
    consumer_index: int = 0
    trainer_id: str = ""
    any_worker: bool = False
    transport: str = "auto"
    buffer_bytes: int = _native.DEFAULT_BUFFER_BYTES
    buffer_elements: int = 0
    rank: int = 0
    world_size: int = 0
    remainder: int = 0
    seeded: bool = False
    seed: int = 0
    ordered: bool = False
    lanes: int = 0
    # As from time.time, in the first epoch of a dataset object.
    dataset_made_at: float | None = None
    recounts: int = 0
    state: bytes = b""
    # The ranks are a process group's, and share the job first come where they can do no better.
    ranks_are_implied: bool = False
    order_is_implied: bool = False

    def suited_to(self, description: "Description") -> "Request":
        if description.serves_ranks or not self.ranks_are_implied:
            return self
        return self._replace(
            rank=0, world_size=0, ordered=self.ordered and not self.order_is_implied
        )


class Description(NamedTuple):
    """What the native Client.describe returns."""

    element_spec: bytes
    cardinality: int
    keeps_cardinality: bool
    serves_ranks: bool


def integer(name: str, value: Any) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise WrongKindError.of(name, value, "a whole number") from None
    if abs(number) >= 1 << 63:
        raise InvalidArgumentError(f"{name} is {number}. Give a number below 2**63.")
    return number


def text(name: str, value: object) -> str:
    """Empty for None."""
    if not isinstance(value, str | None):
        raise WrongKindError.of(name, value, "a string")
    return value or ""


def choice(name: str, value: object, choices: tuple[str, ...]) -> str:
    """`value` as one of `choices`, whatever its letter case and spacing."""
    word = (value.name if isinstance(value, Enum) else str(value)).strip().lower()
    if word not in choices:
        raise InvalidArgumentError(f"{name} is {value!r}. Choose from {', '.join(choices)}.")
    return word


def sharding_number(processing_mode: ProcessingMode) -> int:
    name = choice("processing_mode", processing_mode, (*_POLICY_ALIASES, *POLICIES))
    return POLICIES.index(_POLICY_ALIASES.get(name, name))


def id_text(dataset_id: DatasetId) -> str:
    value = dataset_id.numpy() if hasattr(dataset_id, "numpy") else dataset_id
    if isinstance(value, bytes):
        return value.decode()
    if not isinstance(value, str | numbers.Integral):
        raise WrongKindError.of("dataset_id", dataset_id, "the id that register_dataset returned")
    return str(value)


def check_job(job_name: object, num_consumers: object, consumer_index: object) -> None:
    if isinstance(job_name, str) and not job_name:
        raise InvalidArgumentError("job_name must not be empty. Give None for a job of one's own.")
    if (num_consumers is None) != (consumer_index is None):
        raise InvalidArgumentError(
            f"consumer_index is {consumer_index} and num_consumers is {num_consumers}. "
            "Set both, or neither."
        )
    if num_consumers is not None and job_name is None:
        raise InvalidArgumentError("job_name must be set along with num_consumers.")


def with_order(
    request: Request,
    rank: Any,
    world_size: Any,
    remainder: object,
    seed: Any,
    ordered: object,
    lanes: Any,
    as_integer: Callable[[str, Any], Any] = integer,
) -> Request:
    """Adds the arguments that all readers have for ranks and for the order."""
    if (rank is None) != (world_size is None):
        raise InvalidArgumentError(
            f"rank is {rank} and world_size is {world_size}. Set both, or neither."
        )
    if ordered not in (True, False):
        raise WrongKindError.of("ordered", ordered, "True or False")
    numbers = {"rank": rank, "world_size": world_size, "seed": seed, "lanes": lanes}
    given = {name: as_integer(name, value) for name, value in numbers.items() if value is not None}
    for name in ("world_size", "lanes"):
        if isinstance(given.get(name), int) and given[name] < 1:
            raise InvalidArgumentError(f"{name} is {given[name]}. Make it positive, or None.")
    return request._replace(
        remainder=REMAINDERS.index(choice("remainder", remainder, REMAINDERS)),
        seeded=seed is not None,
        ordered=bool(ordered),
        **given,
    )


def job_name_parts(dataset_id: Any, job_name: Any) -> list[Any]:
    """Joined by slashes, the name that TensorFlow's from_dataset_id gives to a job."""
    return ["dataset_id=", dataset_id, job_name]
