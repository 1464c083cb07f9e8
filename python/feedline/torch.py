"""Feedline as a PyTorch dataset."""

import collections
import dataclasses
import math
import os
import time
import uuid
import weakref
from typing import Any

import numpy as np
import torch
import torch.distributed
from numpy.typing import NDArray
from torch.utils.data import IterableDataset, get_worker_info

from feedline import _native, _process, _read, _relay, _request, _torch_internals
from feedline._errors import InvalidArgumentError
from feedline._request import Address, DatasetId, Description, ProcessingMode, Service
from feedline._security import Security

__all__ = ["Dataset"]

_MOST_LOADER_WORKERS = 256
# The cells of row 0 in the table of epochs.
_FIRST, _RECOUNTS, _HAD_PASSES, _ANSWERED = range(4)

# How many datasets this process has made, for each id and job name. Every rank makes them in the
# same order.
_made: collections.Counter[tuple[str, str]] = collections.Counter()
_alive: "weakref.WeakSet[Dataset]" = weakref.WeakSet()


def _to_tensor(array: Any) -> Any:
    """Without a copy. Strings stay as they are."""
    if not isinstance(array, np.ndarray) or array.dtype == object:
        return array
    if array.dtype.type.__module__ == "numpy":
        return torch.from_numpy(array)
    return torch.from_numpy(array.view(f"i{array.itemsize}")).view(getattr(torch, array.dtype.name))


class _EpochCounts:
    """Tells a loader's workers which epoch they begin, though each has a copy of the dataset.

    Row n of the shared table counts the epochs that each worker of n has begun. Each cell has one
    writer, or is only ever set to 1, so there is no lock.
    """

    def __init__(self) -> None:
        self._share(np.zeros((_MOST_LOADER_WORKERS + 1, _MOST_LOADER_WORKERS), np.int64))

    def _share(self, counts: NDArray[np.int64]) -> None:
        memory = _torch_internals.shared_storage(counts.nbytes)
        self._begun = (
            torch.empty(0, dtype=torch.int64, device="cpu").set_(memory).view(counts.shape)
        )
        self._begun.numpy()[:] = counts

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__ = state
        if not self._begun.is_shared():  # type: ignore[no-untyped-call]
            self.separate()

    def separate(self) -> None:
        """Goes on from the same counts, in a table of its own."""
        self._share(self._begun.numpy())

    @property
    def notes(self) -> NDArray[np.int64]:
        row: NDArray[np.int64] = self._begun.numpy()[0]
        return row

    def count_from(self, first: int) -> None:
        counts = self._begun.numpy()
        self.notes[_HAD_PASSES] |= counts[1:].any()
        self.notes[_FIRST] = first
        counts[1:] = 0

    def begin(self, worker: int, workers: int) -> int:
        """Returns how many passes came before this one, since the count was last set."""
        if workers > _MOST_LOADER_WORKERS:
            raise InvalidArgumentError(
                f"num_workers is {workers}, above {_MOST_LOADER_WORKERS}. The service does the "
                "work, so 0 is usually fastest."
            )
        counts = self._begun.numpy()
        by_other_loaders = counts[1:workers, 0].sum() + counts[workers + 1 :, 0].sum()
        counts[workers, worker] += 1
        return int(by_other_loaders + counts[workers, worker] - 1)


class Dataset(IterableDataset[Any]):
    """A registered dataset's elements, as tensors in its own structure. Each pass is an epoch.

    All ranks and all DataLoader workers read one job, so together they get each element once, with
    no sampler. The ranks' shares can differ, so train inside DistributedDataParallel's `join()`.
    Give the DataLoader `batch_size=None` if the pipeline batches.

    With no `job_name`, the ranks of the default process group agree on a new one, and each must
    make its datasets in the same order. The other arguments are those of `feedline.read`.

    It has a length only where a pass is sure to have that many elements. Otherwise `len` raises
    TypeError, as for any iterable dataset, and says why.
    """

    def __init__(
        self,
        service: Address,
        dataset_id: DatasetId,
        processing_mode: ProcessingMode = "distributed_epoch",
        job_name: str | None = None,
        *,
        target_workers: str = "AUTO",
        transport: str = "auto",
        buffer_bytes: int = _native.DEFAULT_BUFFER_BYTES,
        security: Security | None = None,
        connect_timeout: float = _request.DEFAULT_CONNECT_TIMEOUT,
    ) -> None:
        self._service = Service.of(service, security, connect_timeout)
        self._request = _read.make_request(
            dataset_id, processing_mode, job_name, target_workers, transport, buffer_bytes
        )
        self._named = job_name is not None
        self._description: Description | None
        self._start_afresh()

    def set_epoch(self, epoch: int) -> None:
        """Gives the next pass that number, and later ones count on. All ranks must call it.

        With a `job_name`, that is the job's epoch of that number. Without one it is always a whole
        new epoch, which also brings the ranks into step if some have made more passes.
        """
        number = _request.integer("epoch", epoch)
        self._settle()
        self._epochs.count_from(number)
        self._epochs.notes[_RECOUNTS] += not self._named

    def __iter__(self) -> _read.Reader:
        self._settle()
        self._description = None
        info = get_worker_info()
        passes = self._epochs.begin(*((info.id, info.num_workers) if info else (0, 1)))
        notes = self._epochs.notes
        request = self._request._replace(
            epoch=int(notes[_FIRST]) + passes,
            recounts=int(notes[_RECOUNTS]),
            dataset_made_at=None if passes or notes[_HAD_PASSES] else self._made_at,
        )
        service = self._service
        # A loader's workers are new in each pass, and would not know that the service is there.
        if info and notes[_ANSWERED]:
            service = dataclasses.replace(service, connect_timeout=math.inf)
        reader = _read.Reader(service, request, _to_tensor)
        notes[_ANSWERED] = 1
        return reader

    def __len__(self) -> int:
        self._settle()
        if self._named or self._maker != self._service.trainer or _has_other_ranks():
            raise TypeError("The dataset has no length, since several readers divide its epochs.")
        if _request.POLICIES[self._request.sharding] != "dynamic":
            raise TypeError("The dataset has a length only under 'distributed_epoch'.")
        if self._description is None:
            self._description = _relay.describe(self._service, self._request.dataset_id)
        if self._description.cardinality < 0 or not self._description.keeps_cardinality:
            raise TypeError(
                "The dataset has no length, since its pipeline's is unknown or endless, or since "
                "each of TensorFlow's workers would make a short batch of its own."
            )
        return self._description.cardinality

    def __bool__(self) -> bool:
        return True

    def __getstate__(self) -> dict[str, Any]:
        self._settle()
        return self.__dict__

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__ = dict(state)
        _alive.add(self)
        # A copy within one process is another dataset, and must not use up the original's epochs.
        if not self._named and self._service.trainer == _process.trainer():
            self._start_afresh()

    def _start_afresh(self) -> None:
        kind = self._request.dataset_id, self._request.job_name if self._named else ""
        _made[kind] += 1
        self._number = _made[kind]
        self._maker = self._service.trainer
        self._made_at = time.time()
        self._epochs = _EpochCounts()
        self._description = None
        self._has_met_group = False
        if not self._named:
            self._request = self._request._replace(job_name=_new_job_name())
        _alive.add(self)

    def _settle(self) -> None:
        """A rank's part. As late as can be, since its process group may start after the dataset."""
        if get_worker_info():
            return
        trainer = _process.trainer()
        if self._service.trainer != trainer:
            # This rank has the dataset from its launcher, and counts apart from the other ranks.
            self._service = dataclasses.replace(self._service, trainer=trainer)
            self._made_at = max(self._made_at, trainer.started)
            self._epochs.separate()
        if self._has_met_group or not _in_group():
            return
        self._has_met_group = True
        # No rank gets past init_process_group before all have started. So by its start a slow rank
        # is known to belong to the same run, and a restarted one to a new run.
        if not self._named or self._number == 1:
            self._made_at = trainer.started
        if not self._named:
            self._request = self._request._replace(job_name=self._agree_on_job_name())
            self._epochs.count_from(0)
            self._epochs.notes[[_RECOUNTS, _HAD_PASSES]] = 0

    def _agree_on_job_name(self) -> str:
        # torchrun may keep its store when it restarts the ranks. Each node counts its own restarts,
        # so several nodes come back to the old name, and the dispatcher must see the new run.
        one_node = os.environ.get("GROUP_WORLD_SIZE") == "1"
        attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT") if one_node else None
        # A launcher and its ranks each number their datasets from 1.
        maker = "rank" if self._maker == self._service.trainer else "launcher"
        key = f"feedline/{self._request.dataset_id}/{maker}/{self._number}/{attempt}"
        store = _torch_internals.default_store()
        name: str = store.compare_set(key, "", _new_job_name()).decode()
        return name


def _in_group() -> bool:
    return torch.distributed.is_available() and torch.distributed.is_initialized()


def _has_other_ranks() -> bool:
    """A launcher says so before the process group has started."""
    if _in_group():
        return torch.distributed.get_world_size() > 1
    return any(os.environ.get(name, "1").strip() != "1" for name in ("WORLD_SIZE", "SLURM_NTASKS"))


def _new_job_name() -> str:
    return _native.TEMPORARY_JOB_PREFIX + uuid.uuid4().hex


def _settle_before_fork() -> None:
    for dataset in list(_alive):
        dataset._settle()
        dataset._description = None


os.register_at_fork(before=_settle_before_fork)
