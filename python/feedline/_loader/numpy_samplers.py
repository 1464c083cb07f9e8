"""The samplers of a loader that has no PyTorch."""

import itertools
from collections.abc import Iterable, Iterator, Sized
from typing import Any

import numpy as np

# So many indices at a time become Python's numbers, which take five times the memory.
_CHUNK = 1 << 12


def draw_seed(generator: np.random.Generator | None) -> int:
    """From NumPy's global generator, if there is none."""
    if generator is None:
        return int(np.random.randint(2**63 - 1, dtype=np.int64))
    return int(generator.integers(2**63 - 1))


class SequentialSampler:
    def __init__(self, data_source: Sized) -> None:
        self.data_source = data_source

    def __iter__(self) -> Iterator[int]:
        yield from range(len(self))

    def __len__(self) -> int:
        return len(self.data_source)


class RandomSampler(SequentialSampler):
    def __init__(self, data_source: Sized, generator: np.random.Generator | None) -> None:
        super().__init__(data_source)
        self.generator = generator

    def __iter__(self) -> Iterator[int]:
        order = np.random.default_rng(draw_seed(self.generator)).permutation(len(self))
        for start in range(0, len(order), _CHUNK):
            yield from order[start : start + _CHUNK].tolist()


class BatchSampler:
    def __init__(self, sampler: Iterable[Any], batch_size: int, drop_last: bool) -> None:
        self.sampler = sampler
        self.batch_size = batch_size
        self.drop_last = drop_last

    def __iter__(self) -> Iterator[list[Any]]:
        indices = iter(self.sampler)
        while batch := list(itertools.islice(indices, self.batch_size)):
            if len(batch) == self.batch_size or not self.drop_last:
                yield batch

    def __len__(self) -> int:
        whole, rest = divmod(len(self.sampler), self.batch_size)  # type: ignore[arg-type]
        return whole + (rest > 0 and not self.drop_last)
