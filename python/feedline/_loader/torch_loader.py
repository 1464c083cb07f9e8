"""The loader for PyTorch."""

import copy
import functools
import itertools
import warnings
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import torch
import torch.distributed
from torch.utils import data

from feedline._loader import torch_worker
from feedline._loader.draw import Sampling
from feedline._loader.iterators import Pinner
from feedline._loader.loading import Loading
from feedline._loader.torch_pinning import make_pinner

Sample_co = TypeVar("Sample_co", covariant=True)


class DataLoader(Loading, data.DataLoader[Sample_co]):
    """torch.utils.data.DataLoader, with the same arguments, batches and errors.

    It is faster, replaces a worker that dies with no change in the batches, and resumes from
    `state_dict()` in the middle of an epoch. docs/dataloader.md is its manual. It adds:

    seeding: With "worker", each worker's random numbers are those of PyTorch's loader. With
        "batch", a map-style dataset's depend on the seed, the epoch and the batch. Then any free
        worker makes the next batch, and the batches are the same for any `num_workers`.
    allow_differing_replay: After a worker's death or a resume, goes on even if the dataset or the
        sampler does not repeat what it gave before. Samples may then be skipped or repeated.
    """

    __module__ = "feedline.torch"

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[list[Any]] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], None] | None = None,
        multiprocessing_context: Any = None,
        generator: torch.Generator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
        seeding: str = "worker",
        allow_differing_replay: bool = False,
    ) -> None:
        data.DataLoader.__init__(
            self,
            dataset,
            batch_size,
            shuffle,
            sampler,
            batch_sampler,
            num_workers,
            collate_fn,
            pin_memory,
            drop_last,
            timeout,
            worker_init_fn,
            multiprocessing_context,
            generator,
            prefetch_factor=prefetch_factor,
            persistent_workers=persistent_workers,
            pin_memory_device=pin_memory_device,
            # PyTorch before 2.6 has no such argument.
            **({} if in_order else {"in_order": False}),
        )
        self.in_order = in_order
        self._set_up(seeding, allow_differing_replay, prefetch_factor)

    def _is_iterable(self) -> bool:
        return isinstance(self.dataset, data.IterableDataset)

    def _context(self) -> Any:
        return self.multiprocessing_context

    def _draw_seed(self) -> int:
        return int(torch.empty((), dtype=torch.int64).random_(generator=self.generator).item())

    def _ranks(self) -> tuple[int, int]:
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            return torch.distributed.get_rank(), torch.distributed.get_world_size()
        return 0, 1

    def _reported_length(self) -> int | None:
        return self._IterableDataset_len_called

    def _prepare(self) -> Pinner | None:
        """The exceptions are of the classes that PyTorch's has."""
        if self.num_workers == 0:
            if self.timeout != 0:
                raise AssertionError(f"timeout is {self.timeout}, which needs num_workers above 0.")
            torch_worker.shard_datapipe(self._recipe(), 0)
        else:
            if not self.prefetch_factor or self.prefetch_factor < 0:
                raise AssertionError(f"prefetch_factor is {self.prefetch_factor}. Give 1 or more.")
            self.check_worker_number_rationality()
        if self.pin_memory and self.pin_memory_device:
            warnings.warn("pin_memory_device is deprecated, and is ignored.", stacklevel=4)
        return make_pinner() if self.pin_memory else None

    def _share_seed(self, seed: int | None = None) -> int | None:
        if not isinstance(self.dataset, data.IterDataPipe):
            return None
        if seed is None:
            shared = torch.tensor(self._draw_seed())
            if self._ranks()[1] > 1:
                torch.distributed.broadcast(
                    shared, src=0, group=_seed_group(torch.distributed.group.WORLD)
                )
            seed = int(shared.item())
        torch_worker.seed_datapipe(self.dataset, seed)
        return seed

    def _sampling(self) -> Sampling:
        source = self.sampler if self.batch_sampler is None else self.batch_sampler
        sampler = source.sampler if _iterates_as(source, data.BatchSampler) else source
        if self._is_iterable():
            return Sampling(source, sampler)
        if not isinstance(sampler, data.DistributedSampler):
            # Lightning and others wrap the one whose epoch they set.
            inner = getattr(source, "sampler", None)
            if isinstance(inner, data.DistributedSampler):
                return Sampling(source, inner, ranks=(inner.rank, inner.num_replicas))
            return Sampling(source, sampler, _is_settled(sampler))
        ranks = sampler.rank, sampler.num_replicas
        if not _iterates_as(sampler, data.DistributedSampler):
            return Sampling(source, sampler, ranks=ranks)
        return Sampling(
            source, sampler, True, ranks, functools.partial(_share_from, source, sampler)
        )


@functools.lru_cache(maxsize=1)
def _seed_group(_world: Any) -> Any:
    """The default group may be one that carries only a GPU's tensors."""
    return torch.distributed.new_group(backend="gloo")


def _iterates_as(sampler: Any, kind: type[Any]) -> bool:
    return getattr(type(sampler), "__iter__", None) is kind.__iter__


def _is_settled(sampler: Any) -> bool:
    if _iterates_as(sampler, data.RandomSampler):
        draws_once = not sampler.replacement and sampler.num_samples <= len(sampler.data_source)
        return sampler.generator is None or draws_once
    stock = data.SequentialSampler, data.SubsetRandomSampler, data.WeightedRandomSampler
    return any(_iterates_as(sampler, kind) for kind in (*stock, list, tuple, range))


def _share_from(source: Any, sampler: data.DistributedSampler[Any], position: int) -> Iterable[Any]:
    """All ranks' indices are one order, dealt in turn. This deals what is left of it."""
    alone = copy.copy(sampler)
    alone.rank, alone.num_replicas, alone.drop_last = 0, 1, False
    alone.num_samples = alone.total_size = len(sampler.dataset)  # type: ignore[arg-type]
    order = list(alone)
    rest, ranks = order[position:], sampler.num_replicas
    if sampler.drop_last:
        del rest[len(rest) - len(rest) % ranks :]
    else:
        rest += itertools.islice(itertools.cycle(order), -len(rest) % ranks)
    share = rest[sampler.rank :: ranks]
    return (
        share
        if source is sampler
        else data.BatchSampler(share, source.batch_size, source.drop_last)
    )
