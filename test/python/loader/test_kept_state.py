"""Datasets and samplers that keep more than a generator in an attribute."""

import collections
import itertools
import json
import multiprocessing
import random
import threading
import types

import feedline
import numpy as np
import pytest
import samples
import torch
from feedline.torch import DataLoader
from samples import Numbers, kill_workers, seed_all, take
from torch.utils import data

pytestmark = pytest.mark.filterwarnings("ignore:This process")
LASTING = [{}, {"num_workers": 1, "persistent_workers": True}]


def check_resumes(make, stops=(2, 4, 6), epochs=3, steps=None):
    """`stops` count the batches, and the end of each epoch as one more."""

    def train(stops):
        seed_all(1)
        loader, seen, epoch, moments = make(), [], 0, itertools.count(1)
        while epoch < epochs:
            is_stopped = False
            for batch in itertools.islice(loader, steps):
                seen.append((epoch, samples.exact(batch), torch.rand(1).item()))
                if is_stopped := next(moments) in stops or len(seen) == steps:
                    break
            epoch += not is_stopped or len(seen) == steps
            if is_stopped or next(moments) in stops:
                state, generators = json.dumps(loader.state_dict()), samples.generator_states()
                seed_all(1)
                (loader := make()).load_state_dict(json.loads(state))
                samples.set_generator_states(generators)
        return seen[:steps]

    assert train(stops) == train(())


class Positioned(data.Sampler):
    """As torchdata's: loading makes only the next pass skip ahead."""

    def __init__(self):
        self.generator, self.given, self.skip = torch.Generator().manual_seed(1), 0, 0

    def __iter__(self):
        order = torch.randperm(11, generator=self.generator).tolist()
        self.given, self.skip = self.skip, 0
        for index in order[self.given :]:
            self.given += 1
            yield index

    def state_dict(self):
        return {"given": self.given}

    def load_state_dict(self, state):
        self.skip = state["given"]


class Buckets:
    """Shuffles its batches in place, so each epoch's order depends on the last."""

    def __init__(self, count):
        self.batches = [[2 * n, 2 * n + 1] for n in range(count)]

    def __iter__(self):
        random.shuffle(self.batches)
        return iter(self.batches)


class OneList:
    def __iter__(self):
        batch = []
        for index in range(10):
            batch.append(index)
            if len(batch) == 2:
                yield batch
                batch.clear()


class Endless:
    def __iter__(self):
        while True:
            yield from data.RandomSampler(range(6))


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize(
    ("order", "stops"),
    [
        (lambda: {"sampler": Positioned(), "batch_size": 3}, (3, 4, 5, 7, 9)),
        (lambda: {"batch_sampler": Buckets(5)}, (2, 6, 8, 14)),
        (lambda: {"batch_sampler": Buckets(70)}, (71, 150)),
        (lambda: {"batch_sampler": OneList()}, (2, 8)),
        (lambda: {"batch_sampler": [range(n, n + 2) for n in range(4)]}, (2, 5)),
    ],
)
def test_samplers_of_the_users_own(order, stops, workers):
    check_resumes(lambda: DataLoader(samples.Counting(200), num_workers=workers, **order()), stops)


def test_an_endless_sampler_that_shares_the_models_generator():
    check_resumes(lambda: DataLoader(Numbers(), 2, sampler=Endless()), (5, 11), epochs=1, steps=20)


def test_samplers_that_pytorch_accepts_are_read():
    class NoState(OneList):
        def state_dict(self):
            raise NotImplementedError

        load_state_dict = state_dict

    huge = data.RandomSampler(Numbers(), replacement=True, num_samples=10**100)
    assert len(take(DataLoader(Numbers(), sampler=huge, num_workers=1), 9)) == 9
    assert len(take(DataLoader(Numbers(), batch_sampler=NoState()))) == 5


UTILITIES = types.ModuleType("utilities")
UTILITIES.__file__ = __file__


class Hiding(list):
    """Keeps something in each place where people do."""

    def __init__(self):
        super().__init__(range(8))
        self.rng, self.counts = random.Random(1), np.zeros(1, int)
        self.local = threading.local()
        self.local.rng, UTILITIES.rng = random.Random(2), random.Random(3)

    def __getitem__(self, index):
        self.counts += 1
        draws = [rng.random() for rng in (self.rng, self.local.rng, UTILITIES.rng)]
        return index, int(self.counts[0]), draws, random.random()


def test_state_is_found_wherever_it_is_kept():
    check_resumes(lambda: DataLoader(Hiding(), 2, num_workers=1))
    seed_all(0)
    expected = take(data.DataLoader(Hiding(), 2))
    seed_all(0)
    assert take(DataLoader(Hiding(), 2)) == expected


def test_looking_at_a_dataset_runs_none_of_its_code():
    class Touchy(collections.OrderedDict):
        def __getitem__(self, key):
            touched.append(key)

    dataset, touched = Numbers(), []
    dataset.cache = Touchy(a=1, b=2)
    assert (len(take(DataLoader(dataset, 4))), touched) == (10, [])


class Files(data.IterableDataset):
    def __init__(self):
        self.names = list("abcdef")

    def __iter__(self):
        random.shuffle(self.names)
        return iter(self.names)


class Continuing(data.IterableDataset):
    """Each epoch takes the next six."""

    def __init__(self):
        self.numbers = itertools.count()

    def __iter__(self):
        return itertools.islice(self.numbers, 6)


class ContinuingWithState(Continuing):
    def __iter__(self):
        return itertools.islice(self.numbers, 6 - self.state_dict()["next"] % 6)

    def state_dict(self):
        # The loader asks at moments that depend on timing, so asking must change nothing.
        return {"next": int(repr(self.numbers).removeprefix("count(").removesuffix(")"))}

    def load_state_dict(self, state):
        self.numbers = itertools.count(state["next"])


class SharedEpoch(Numbers):
    def __init__(self):
        super().__init__(6)
        self.epoch, self.file = multiprocessing.Value("i"), None

    def __getitem__(self, index):
        self.file = self.file or object()
        return index + 100 * self.epoch.value


@pytest.mark.parametrize("lasting", LASTING, ids=len)
class TestOneCopyForAllEpochs:
    @pytest.mark.parametrize("kind", [lambda: samples.LazyGenerator(6), Files, ContinuingWithState])
    def test_what_it_carries_into_the_next_epoch_is_restored(self, lasting, kind):
        check_resumes(lambda: DataLoader(kind(), 2, **lasting), (4, 6, 8, 9))

    def test_what_cannot_be_restored_is_found_out(self, lasting):
        take(loader := DataLoader(Continuing(), 2, **lasting))
        again = DataLoader(Continuing(), 2, **lasting)
        with pytest.raises(feedline.Error, match="carries something from one epoch"):
            take(again.load_state_dict(loader.state_dict()) or again)

    def test_a_dataset_that_differs_by_the_epoch_is_not(self, lasting):
        take(loader := DataLoader(SharedEpoch(), 6, **lasting))
        again = DataLoader(SharedEpoch(), 6, **lasting)
        again.dataset.epoch.value = 1
        again.load_state_dict(loader.state_dict())
        assert next(iter(again)).tolist() == list(range(100, 106))


def test_a_new_worker_gets_the_dataset_as_it_was_when_the_epoch_began():
    class Shifted(Numbers):
        shift = 0

        def __getitem__(self, index):
            return index + self.shift * (index > 20)

    dataset = Shifted()
    dataset.shift = 0
    batches = iter(DataLoader(dataset, 4, num_workers=1, prefetch_factor=1))
    seen = [next(batches)]
    dataset.shift = 1000
    kill_workers()
    assert torch.cat([*seen, *batches]).tolist() == list(range(40))
    assert dataset.shift == 1000


def test_a_state_that_is_taken_within_next_does_not_count_that_batch():
    states = []

    class Interrupted(samples.Augmented):
        def __getitem__(self, index):
            sample = super().__getitem__(index)
            if index == 9 and not states:
                states.append(loader.state_dict())
            return sample

    expected = take(loader := DataLoader(Interrupted(), 4))
    (again := DataLoader(Interrupted(), 4)).load_state_dict(states[0])
    assert take(again) == expected[2:]


def test_two_loaders_without_workers_share_the_generators_as_before():
    def both():
        return [DataLoader(samples.Augmented(), 4) for _ in range(2)]

    pairs = zip(*(loaders := both()), strict=True)
    take(pairs, 3)
    for loader, saver in zip(again := both(), loaders, strict=True):
        loader.load_state_dict(saver.state_dict())
    expected = take(pairs)
    assert take(zip(*again, strict=True)) == expected


def test_a_subclass_may_use_any_private_name():
    names = ("_prepare", "_start", "_context", "_options", "_history", "_recipe", "_load")
    subclass = type("Subclass", (DataLoader,), dict.fromkeys(names))
    assert len(take(subclass(Numbers(), 4))) == 10
