"""PyTorch's own loader is the oracle."""

import collections
import dataclasses
import functools
import inspect
import os
import pickle
import random
import threading

import h5py
import numpy as np
import pytest
import samples
import torch
from feedline.torch import DataLoader
from samples import Augmented, Numbers, Stream, exact, seed_all, take
from torch.utils import data

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:This process")
SEEDS = range(*map(int, os.environ.get("FEEDLINE_SEEDS", "0-40").split("-")))


def on_both(run):
    """Asserts that `run`, given a loader's class, comes out the same. Returns what it gave."""
    results = []
    for kind in (data.DataLoader, DataLoader):
        seed_all(7)
        results.append((run(kind), exact(samples.generator_states())))
    assert results[1] == results[0]
    return results[1][0]


def reseed_numpy(worker):
    np.random.seed(data.get_worker_info().seed % 2**32 // (worker + 1))


def random_arguments(rng):
    size = rng.randrange(1, 60)
    kinds = Augmented, samples.OwnGenerators, samples.Counting, samples.HiddenState, Stream
    dataset = rng.choice(kinds)(size)
    workers = rng.choice([0, 1, 2, 2, 3])
    arguments = {"dataset": dataset, "num_workers": workers}
    arguments["generator"] = rng.choice([None, torch.Generator().manual_seed(rng.randrange(99))])
    if workers:
        arguments["persistent_workers"] = rng.random() < 0.5
        arguments["prefetch_factor"] = rng.choice([None, None, 1, 3])
        arguments["worker_init_fn"] = rng.choice([None, reseed_numpy])
    batch_size = rng.choice([None, 1, 2, 5])
    batching = {"batch_size": batch_size, "drop_last": bool(batch_size) and rng.random() < 0.3}
    if isinstance(dataset, Stream):
        return arguments | batching
    generator = arguments["generator"]
    sampler = rng.choice(
        [
            data.RandomSampler(dataset, True, rng.randrange(1, 90), generator),
            data.RandomSampler(dataset, False, rng.randrange(1, 90), generator),
            data.WeightedRandomSampler(range(1, size + 1), size, generator=generator),
            data.SubsetRandomSampler(range(0, size, 2), generator),
            data.DistributedSampler(dataset, 3, rng.randrange(3), seed=4),
            samples.LazySampler(size),
            list(range(size))[::-1],
        ]
    )
    return arguments | rng.choice(
        [
            batching,
            batching | {"shuffle": True},
            batching | {"shuffle": True},
            batching | {"sampler": sampler},
            batching | {"sampler": sampler},
            {"batch_sampler": data.BatchSampler(sampler, 3, False)},
        ]
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_random_loaders_give_the_same_batches_and_leave_the_same_generators(seed):
    def train(kind):
        rng = random.Random(seed)
        loader = kind(**random_arguments(rng))
        seen = []
        for epoch in range(3):
            if isinstance(loader.sampler, data.DistributedSampler):
                loader.sampler.set_epoch(epoch)
            # How far a stream's persistent workers get in a loop left early is a race in PyTorch.
            is_racy = loader.persistent_workers and isinstance(loader.dataset, Stream)
            steps = None if is_racy else rng.choice([None, None, 0, 1, 6])
            iterator = iter(loader)
            while steps != 0 and (batch := take(iterator, 1)):
                # As dropout does.
                seen.append((batch, torch.rand(1).item(), random.random()))
                steps = steps and steps - 1
            seen.append(loader.generator and exact(loader.generator.get_state()))
        return seen

    assert on_both(train)


def test_persistent_workers_that_ran_far_ahead_are_rewound():
    def train(kind):
        loader = kind(Augmented(2000), 2, shuffle=True, num_workers=2, persistent_workers=True)
        return [take(loader, 150) for _ in range(2)]

    on_both(train)


def test_it_has_every_argument_and_attribute():
    theirs = inspect.signature(data.DataLoader).parameters.values()
    ours = list(inspect.signature(DataLoader).parameters.values())[: len(theirs)]
    assert [(p.name, p.kind, p.default) for p in ours] == [
        (p.name, p.kind, p.default) for p in theirs
    ]
    arguments = {"dataset": Numbers(), "batch_sampler": [[1], [2, 3]], "num_workers": 1}
    stock, loader = data.DataLoader(**arguments), DataLoader[int](**arguments)
    assert isinstance(loader, data.DataLoader)
    assert len(loader) == len(iter(loader)) == 2
    for name, value in vars(stock).items():
        assert getattr(loader, name) == value or name == "sampler"


@pytest.mark.parametrize(
    "arguments",
    [
        {"num_workers": -1},
        {"timeout": -1},
        {"timeout": 1},
        {"prefetch_factor": 2},
        {"num_workers": 1, "prefetch_factor": 0},
        {"persistent_workers": True},
        {"num_workers": 1, "multiprocessing_context": "teleport"},
        {"num_workers": 1, "multiprocessing_context": 3},
        {"dataset": Stream(), "shuffle": True},
        {"sampler": [0], "shuffle": True},
        {"batch_sampler": [[0]], "batch_size": 2},
        {"batch_size": None, "drop_last": True},
        {"batch_size": 0},
        {"dataset": [], "shuffle": True},
    ],
    ids="+".join,
)
def test_bad_arguments_raise_the_same_error_at_the_same_moment(arguments):
    def attempt(kind):
        made = False
        with pytest.raises((ValueError, TypeError, AssertionError)) as raised:  # noqa: PT012
            loader = kind(**{"dataset": Numbers()} | arguments)
            made = True
            iter(loader)
        seed_all(0)
        return raised.type, made

    on_both(attempt)


Pair = collections.namedtuple("Pair", "left right")


@dataclasses.dataclass
class Box:
    size: int


def picture(index):
    return np.full((64, 64, 3), index, np.uint8)


KINDS_OF_SAMPLE = {
    "scalars": lambda n: (n, n / 2, n > 1, str(n), b"x", np.float32(n), np.bool_(n)),
    "nested": lambda n: collections.OrderedDict(a=Pair(n, [n, n]), b={"c": np.arange(3) + n}),
    "large": lambda n: (picture(n), torch.from_numpy(picture(n)).float()),
    "strided": lambda n: (picture(n)[::2].T, torch.from_numpy(picture(n)).permute(2, 0, 1)),
    "types": lambda n: [
        torch.full((9000,), n).to(kind) for kind in (torch.bfloat16, torch.bool, torch.complex64)
    ],
    "empty": lambda n: (np.empty((0, 3)), torch.empty(0), np.array(n), torch.tensor(n)),
    "mixed types": lambda n: np.array([n], np.float32 if n % 4 == 0 else np.int16),
}


@pytest.mark.parametrize("batch_size", [4, None])
def test_samples_of_every_kind_are_collated_alike(batch_size):
    dataset = [{name: make(n) for name, make in KINDS_OF_SAMPLE.items()} for n in range(8)]
    if batch_size is None:
        # PyTorch keeps the gaps of a view, and the strides of an empty array.
        for sample in dataset:
            sample["strided"], sample["empty"] = sample["strided"][1], sample["empty"][1:]
    assert len(on_both(lambda kind: take(kind(dataset, batch_size, num_workers=2)))) > 1


@pytest.mark.parametrize(
    "shape", [lambda a, n: a, lambda a, n: (n, a, a.T.copy()), lambda a, n: {"a": a}]
)
def test_large_arrays_that_are_stacked_as_they_come(shape):
    class Pictures(Numbers):
        reused = np.zeros((100, 200))

        def __getitem__(self, index):
            # Some batches hold a buffer that is used again, or another type of number.
            self.reused[:] = index
            if index in (5, 6, 20, 21):
                return shape(self.reused, index)
            return shape(self.reused.astype(np.float32 if index == 14 else float), index)

    on_both(lambda kind: take(kind(Pictures(30), 4, num_workers=1)))


def test_a_collate_fn_may_return_anything_that_pickles():
    def collate(numbers):
        images = data.default_collate([picture(n) for n in numbers])
        frozen = np.arange(9000.0)
        frozen.flags.writeable = False
        return {
            "twice": (images, images),
            "channels last": images.permute(0, 3, 1, 2),
            "arrays": [frozen, np.asfortranarray(picture(1)), np.array(["a"]), np.array([None])],
            "others": [Box(3), None, {1, 2}, "x" * 100_000, torch.ones(2, requires_grad=True)],
            "sparse": torch.eye(3).to_sparse(),
        }

    def train(kind):
        (batch,) = kind(Numbers(4), 4, num_workers=1, collate_fn=collate)
        assert batch["twice"][0] is batch["twice"][1]
        assert batch["arrays"][0].flags.writeable
        assert batch["arrays"][1].flags.f_contiguous
        return exact(batch | {"sparse": batch["sparse"].to_dense()})

    on_both(train)


def test_the_users_own_collate_table_is_followed(monkeypatch):
    table = data._utils.collate.default_collate_fn_map
    monkeypatch.setitem(table, torch.Tensor, lambda batch, collate_fn_map: torch.cat(batch))
    monkeypatch.setitem(table, Box, lambda batch, collate_fn_map: len(batch))
    dataset = [(np.arange(n), Box(n)) for n in range(6)]
    on_both(lambda kind: take(kind(dataset, 3, num_workers=1)))


def test_getitems_is_given_whole_batches_and_tensors_may_be_indices():
    class Table(Numbers):
        def __getitems__(self, indices):
            return [(int(index), len(indices)) for index in indices]

    def train(kind):
        subsets = data.random_split(Table(), [25, 15])[0], data.Subset(Augmented(), range(9))
        by_tensor = kind(Table(), batch_sampler=torch.randperm(40).split(7), num_workers=2)
        return [take(kind(subset, 4, num_workers=2)) for subset in subsets], take(by_tensor)

    on_both(train)


def test_workers_see_what_pytorchs_see():
    class Spy(Numbers):
        epoch = 0

        def __getitem__(self, index):
            info = data.get_worker_info()
            facts = info.id, info.num_workers, info.seed, torch.initial_seed()
            return *facts, info.dataset is self, torch.get_num_threads(), self.tag, self.epoch

    def tag(worker):
        data.get_worker_info().dataset.tag = f"worker {worker}"

    def train(kind, persistent):
        loader = kind(Spy(6), num_workers=3, worker_init_fn=tag, persistent_workers=persistent)
        first = take(loader)
        loader.dataset.epoch = 1
        return first, take(loader), iter(loader) is iter(loader)

    for persistent in (False, True):
        assert on_both(functools.partial(train, persistent=persistent))[2] == persistent


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_other_start_methods_give_the_same_batches(method):
    seed_all(7)
    expected = take(data.DataLoader(Augmented(), 4, shuffle=True, num_workers=1))
    seed_all(7)
    loader = DataLoader(Augmented(), 4, shuffle=True, num_workers=1, multiprocessing_context=method)
    assert take(loader) == expected


def test_what_cannot_be_pickled_works_under_fork(tmp_path):
    with h5py.File(tmp_path / "rows.h5", "w") as file:
        file["rows"] = np.arange(60).reshape(20, 3)

    class Rows(Numbers):
        lock = threading.Lock()

        def __init__(self, file):
            super().__init__(20)
            self.file, self.transform = file, lambda row: row * random.random()

        def __getitem__(self, index):
            return self.transform(self.file["rows"][index])

    with h5py.File(tmp_path / "rows.h5") as file:
        on_both(lambda kind: take(kind(Rows(file), 3, shuffle=True, num_workers=2)))


def test_several_iterators_may_be_live():
    def train(kind):
        loader = kind(Augmented(), 4, shuffle=True, num_workers=2)
        return take(zip(loader, loader, kind(Stream(), 2, num_workers=1), strict=False))

    on_both(train)


@pytest.mark.parametrize(("workers", "persistent"), [(0, False), (2, False), (2, True)])
def test_datapipes_are_shuffled_and_sharded(workers, persistent):
    def train(kind):
        pipe = data.datapipes.iter.IterableWrapper(range(30)).shuffle().sharding_filter()
        loader = kind(pipe, 4, shuffle=True, num_workers=workers, persistent_workers=persistent)
        return take(loader), take(loader)

    first, second = on_both(train)
    assert first != second


def test_a_stream_longer_than_its_length_draws_a_warning():
    class Undivided(data.IterableDataset):
        def __len__(self):
            return 3

        def __iter__(self):
            return iter(range(3))

    loader = DataLoader(Undivided(), num_workers=2)
    assert len(loader) == 3
    with pytest.warns(UserWarning, match="Length of IterableDataset .* was reported to be 3"):
        assert [int(n) for n in loader] == [0, 0, 1, 1, 2, 2]


def test_a_loader_can_be_pickled_and_its_iterator_cannot():
    loader = DataLoader(Numbers(), 4, num_workers=1, seeding="batch")
    iterator = iter(loader)
    assert take(pickle.loads(pickle.dumps(loader))) == take(iterator)
    with pytest.raises(NotImplementedError, match="state_dict"):
        pickle.dumps(iterator)


def test_a_sampler_that_adapts_is_read_no_further_ahead():
    class Curriculum:
        step = 0

        def __iter__(self):
            while True:
                yield self.step

    def train(kind):
        sampler, seen = Curriculum(), []
        for batch in kind(Numbers(), sampler=sampler, num_workers=2):
            seen.append(int(batch))
            sampler.step += 1
            if sampler.step == 200:
                return seen

    on_both(train)
