"""Datasets and samplers as people write them, and ways to compare batches. No TensorFlow."""

import itertools
import multiprocessing
import os
import random
import signal
import time
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch
from torch.utils.data import IterableDataset, Sampler, get_worker_info


class Numbers:
    def __init__(self, size=40):
        self.size = size

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        return index


class Augmented(Numbers):
    """Draws from all three global generators, and not equally often for each sample."""

    def __getitem__(self, index):
        noise = np.random.normal(size=1 + index % 3).sum()
        return {"index": index, "draws": (random.random(), noise, torch.rand(2))}


class OwnGenerators(Numbers):
    def __init__(self, size=40):
        super().__init__(size)
        self.numpy = np.random.default_rng(1)
        self.steps = [{"rng": random.Random(2)}, torch.Generator().manual_seed(3)]

    def __getitem__(self, index):
        drawn = torch.rand(1, generator=self.steps[1])
        return index, self.numpy.random(), self.steps[0]["rng"].random(), drawn


class Counting(Numbers):
    def __init__(self, size=40):
        super().__init__(size)
        self.calls = 0

    def __getitem__(self, index):
        self.calls += 1
        return index, self.calls


class HiddenState(Numbers):
    """Its state is where nothing can look, so only a replay can bring it back."""

    def __init__(self, size=40):
        super().__init__(size)
        self.ticket = itertools.count()

    def __getitem__(self, index):
        return index, next(self.ticket)


class LazyGenerator(Numbers):
    rng = None

    def __getitem__(self, index):
        if self.rng is None:
            self.rng = random.Random(5)
        return index, self.rng.random() < 0.2


class Unrepeatable(Numbers):
    def __getitem__(self, index):
        return index, time.time_ns()


class Stream(IterableDataset):
    """Divides itself unevenly among the workers, and shuffles through a buffer."""

    def __init__(self, size=40):
        self.size = size

    def share(self):
        info = get_worker_info()
        worker, workers = (info.id, info.num_workers) if info else (0, 1)
        return [n for n in range(self.size) if n * n % 7 % workers == worker]

    def __iter__(self):
        buffer = []
        for number in self.share():
            buffer.append(number)
            if len(buffer) > 4:
                yield buffer.pop(random.randrange(4)), np.random.rand()
        yield from ((number, np.random.rand()) for number in buffer)


class StreamWithState(Stream):
    """Its state is exact, and it logs what it reads."""

    def __init__(self, size=40, log=None):
        super().__init__(size)
        self.log = log
        self.position = 0

    def __iter__(self):
        share = self.share()
        while self.position < len(share):
            self.position += 1
            if self.log:
                self.log.add(share[self.position - 1])
            # Far longer than state_dict takes, so that a state is taken for every batch.
            time.sleep(0.002)
            yield share[self.position - 1], random.random()
        self.position = 0

    def state_dict(self):
        return {"position": self.position}

    def load_state_dict(self, state):
        self.position = state["position"]


class StreamWithPartOfItsState(StreamWithState):
    """Like Hugging Face's, it leaves its shuffle buffer out."""

    def __iter__(self):
        buffer = []
        for sample in super().__iter__():
            buffer.append(sample)
            if len(buffer) > 4:
                yield buffer.pop(random.randrange(4))
        yield from buffer


class ClockShuffled(Stream):
    def __iter__(self):
        numbers = self.share()
        random.Random(time.time_ns()).shuffle(numbers)
        return iter(numbers)


class LazySampler(Sampler):
    """Draws as it goes, from a global generator, and counts its epochs."""

    def __init__(self, size):
        self.size = size
        self.passes = 0

    def __len__(self):
        return self.size

    def __iter__(self):
        self.passes += 1
        shift = self.passes
        return ((random.randrange(self.size) + shift) % self.size for _ in range(self.size))


class Log:
    """Numbers that any process adds."""

    def __init__(self, folder):
        self.path = Path(folder) / "log"
        self.path.write_text("")

    def add(self, number):
        with self.path.open("a") as file:
            file.write(f"{number}\n")

    def take(self):
        numbers = list(map(int, self.path.read_text().split()))
        self.path.write_text("")
        return numbers


class Logged(Augmented):
    def __init__(self, size, log):
        super().__init__(size)
        self.log = log

    def __getitem__(self, index):
        self.log.add(index)
        return super().__getitem__(index)


def seed_all(seed):
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


def generator_states():
    return random.getstate(), np.random.get_state(), torch.get_rng_state()


def set_generator_states(states):
    random.setstate(states[0])
    np.random.set_state(states[1])
    torch.set_rng_state(states[2])


def exact(value):
    """Equal only for the same types, layouts and bits."""
    if isinstance(value, torch.Tensor):
        bits = (
            (value.float() if value.dtype is torch.bfloat16 else value).numpy(force=True).tobytes()
        )
        return type(value), value.dtype, value.shape, value.stride(), value.requires_grad, bits
    if isinstance(value, np.ndarray):
        content = value.tolist() if value.dtype.hasobject else value.tobytes()
        return np.ndarray, value.dtype, value.shape, content
    if isinstance(value, Mapping):
        return type(value), [(key, exact(item)) for key, item in value.items()]
    if isinstance(value, list | tuple):
        return type(value), [exact(item) for item in value]
    return type(value), value


def take(batches, count=None):
    return [exact(batch) for batch in itertools.islice(batches, count)]


def kill_workers(count=None):
    """Returns once they are dead."""
    for process in sorted(multiprocessing.active_children(), key=lambda p: p.pid)[:count]:
        os.kill(process.pid, signal.SIGKILL)
        process.join()
