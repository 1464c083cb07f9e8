"""A resumed loader goes on as the one that saved its state did."""

import io
import itertools
import json
import os
import random
from pathlib import Path

import feedline
import pytest
import samples
import stored_states
import torch
from feedline.torch import DataLoader
from samples import Augmented, Logged, Numbers, seed_all, take
from torch.utils import data

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:This process")
SEEDS = range(*map(int, os.environ.get("FEEDLINE_SEEDS", "0-40").split("-")))


def stored(state):
    return json.loads(json.dumps(state))


def state_after(loader, steps):
    """And the rest of that epoch."""
    iterator = iter(loader)
    take(iterator, steps)
    return stored(loader.state_dict()), take(iterator)


def resumed(loader, state):
    seed_all(999)
    loader.load_state_dict(state)
    return loader


def random_loader(seed):
    rng = random.Random(seed)
    workers = rng.choice([0, 1, 2, 2])
    persistent = workers > 0 and rng.random() < 0.4
    kinds = [Augmented, samples.OwnGenerators, samples.Counting, samples.Stream]
    kinds += [samples.StreamWithState, samples.StreamWithPartOfItsState]
    if workers and not persistent:
        kinds += [samples.HiddenState, samples.LazyGenerator]
    dataset = rng.choice(kinds)(rng.randrange(5, 40))
    arguments = {"num_workers": workers, "persistent_workers": persistent}
    arguments["generator"] = rng.choice([None, torch.Generator().manual_seed(seed)])
    if not isinstance(dataset, samples.Stream):
        order = [
            {"shuffle": True},
            {"sampler": data.RandomSampler(dataset, True, 70, arguments["generator"])},
            {"sampler": data.DistributedSampler(dataset, 2, 1)},
        ]
        # Without workers, it would share its generator with the dataset.
        order += [{"sampler": samples.LazySampler(len(dataset))}] * (workers > 0)
        arguments |= rng.choice(order)
        if type(dataset) in (Augmented, samples.OwnGenerators):
            arguments["seeding"] = rng.choice(["worker", "batch"])
    return DataLoader(dataset, rng.choice([None, 2, 3]), **arguments)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_loaders_resume_again_and_again(seed):
    def train(stops):
        """At each stop, all is lost but the checkpoint."""
        seed_all(seed)
        loader, seen, epoch, moments = random_loader(seed), [], 0, 0

        def stops_here():
            nonlocal loader, moments
            moments += 1
            if moments not in stops:
                return False
            state, generators = stored(loader.state_dict()), samples.generator_states()
            loader = resumed(random_loader(seed), state)
            samples.set_generator_states(generators)
            return True

        while epoch < 3:
            if isinstance(loader.sampler, data.DistributedSampler):
                loader.sampler.set_epoch(epoch)
            iterator = iter(loader)
            while not stops_here():
                if not (batch := take(iterator, 1)):
                    epoch += 1
                    stops_here()
                    break
                seen.append((epoch, batch, torch.rand(1).item()))
        return seen, moments

    expected, moments = train(())
    stops = random.Random(seed).sample(range(1, moments), 4)
    assert train(stops)[0] == expected


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("steps", [0, 1, 6])
def test_the_rest_of_the_epoch_needs_only_the_state_and_no_skipped_sample_is_read(
    tmp_path, workers, steps
):
    log = samples.Log(tmp_path)

    def make():
        return DataLoader(Logged(40, log), 4, shuffle=True, num_workers=workers)

    state, rest = state_after(make(), steps)
    log.take()
    batches = list(resumed(make(), state))
    assert take(batches) == rest
    assert sorted(log.take()) == sorted(n for batch in batches for n in batch["index"].tolist())


def test_a_stream_with_an_exact_state_is_not_read_from_its_start(tmp_path):
    log = samples.Log(tmp_path)

    def make():
        return DataLoader(samples.StreamWithState(200, log), 10, num_workers=1)

    state, rest = state_after(make(), 19)
    log.take()
    assert take(resumed(make(), state)) == rest
    assert min(log.take()) > 0


GLOBAL_GENERATOR = random.Random()


def test_generators_in_globals_and_closures_are_found():
    def make():
        GLOBAL_GENERATOR.seed(1)
        enclosed = random.Random(2)

        def collate(numbers):
            return numbers, GLOBAL_GENERATOR.random() < 0.5, enclosed.random() < 0.5

        return DataLoader(Numbers(), num_workers=1, collate_fn=collate)

    state, rest = state_after(make(), 9)
    assert take(resumed(make(), state)) == rest


def test_it_is_small_and_loads_with_weights_only():
    loader = DataLoader(Augmented(1_000_000), 4, shuffle=True, num_workers=2)
    take(loader, 50)
    file = io.BytesIO()
    torch.save(loader.state_dict(), file)
    assert file.tell() < 32_000
    file.seek(0)
    state = torch.load(file, weights_only=True)
    assert (state["version"], state["epoch"], state["batches"]) == (1, 0, 50)


def test_a_loaded_state_outlasts_iterators_that_are_never_read():
    def make():
        return DataLoader(Augmented(), 4, shuffle=True, num_workers=1, persistent_workers=True)

    state, rest = state_after(make(), 3)
    loader = resumed(make(), state)
    iter(loader)
    assert loader.state_dict() == state
    assert take(loader) == rest
    assert len(take(loader)) == 10


def test_a_state_from_just_after_a_new_epoch_began_has_its_seeds():
    def make():
        return DataLoader(Augmented(), 4, shuffle=True, num_workers=1)

    take(finished := make())
    state, rest = state_after(resumed(make(), finished.state_dict()), 0)
    loader = resumed(make(), state)
    seed_all(5)
    assert take(loader) == rest


def test_out_of_order_batches_resume_with_each_sample_once():
    def make():
        return DataLoader(Numbers(200), 2, shuffle=True, num_workers=3, in_order=False)

    iterator = iter(loader := make())
    seen = [next(iterator) for _ in range(37)]
    seen += resumed(make(), loader.state_dict())
    assert sorted(torch.cat(seen).tolist()) == list(range(200))


class Adaptive(data.Sampler):
    """It cannot be run again, but it has a state."""

    def __init__(self):
        self.left = random.SystemRandom().sample(range(40), 40)

    def __iter__(self):
        while self.left:
            yield self.left.pop()


class AdaptiveWithState(Adaptive):
    def state_dict(self):
        return {"left": list(self.left)}

    def load_state_dict(self, state):
        self.left = state["left"]


def test_a_sampler_resumes_from_its_own_state_or_is_found_out():
    def make(kind):
        return DataLoader(Augmented(), 3, sampler=kind(), num_workers=2)

    state, rest = state_after(make(AdaptiveWithState), 4)
    assert take(resumed(make(AdaptiveWithState), state)) == rest
    state, _ = state_after(make(Adaptive), 4)
    with pytest.raises(feedline.Error, match="sampler does not repeat the order"):
        iter(resumed(make(Adaptive), state))


@pytest.mark.parametrize("workers", [0, 1])
def test_a_stream_that_does_not_repeat_itself_is_found_out(workers):
    def make():
        return DataLoader(samples.ClockShuffled(), 4, num_workers=workers)

    state, _ = state_after(make(), 4)
    with pytest.raises(feedline.Error, match="does not repeat itself"):
        take(resumed(make(), state))


class TestBatchSeeding:
    @staticmethod
    def make(workers, kind=Augmented):
        seed_all(3)
        return DataLoader(kind(), 4, shuffle=True, num_workers=workers, seeding=" Batch")

    @pytest.mark.parametrize("kind", [Augmented, samples.OwnGenerators, samples.LazyGenerator])
    def test_the_number_of_workers_changes_nothing(self, kind):
        def epochs(workers):
            loader = self.make(workers, kind)
            return take(loader), take(loader), torch.rand(1).item(), random.random()

        assert epochs(0) == epochs(1) == epochs(3)

    def test_each_batch_and_epoch_has_its_own_numbers(self):
        loader = DataLoader(Augmented(), num_workers=2, seeding="batch", persistent_workers=True)
        draws = [batch["draws"] for _ in range(2) for batch in loader]
        assert len({float(draw.sum()) for three in draws for draw in three}) == 240

    @pytest.mark.parametrize(("before", "after"), [(2, 3), (2, 0), (0, 2)])
    def test_it_resumes_with_another_number_of_workers(self, before, after):
        state, rest = state_after(self.make(before), 3)
        assert take(resumed(self.make(after), state)) == rest

    def test_a_slow_batch_holds_up_only_its_own_worker(self):
        done = torch.multiprocessing.Semaphore(0)

        class SlowStart(Numbers):
            def __getitem__(self, index):
                for _ in range(20 if index == 0 else 0):
                    done.acquire()
                done.release()
                return index

        loader = DataLoader(SlowStart(), num_workers=2, seeding="batch")
        assert [int(batch) for batch in loader] == list(range(40))

    def test_it_is_refused_for_a_stream_and_when_misspelt(self):
        with pytest.raises(ValueError, match="iterable dataset's batches belong to the worker"):
            DataLoader(samples.Stream(), seeding="batch")
        with pytest.raises(ValueError, match="seeding is 'sample'"):
            DataLoader(Numbers(), seeding="sample")


class TestRanks:
    @staticmethod
    def ranks(count, size=120, batch_size=4, **arguments):
        dataset = Augmented(size)
        samplers = [data.DistributedSampler(dataset, count, rank, seed=5) for rank in range(count)]
        return [DataLoader(dataset, batch_size, sampler=one, **arguments) for one in samplers]

    @staticmethod
    def read(loaders, steps=None):
        """Each sample's index and draws, in the order of all ranks together."""
        seen = []
        iterators = [iter(loader) for loader in loaders]
        for step in zip(*(itertools.islice(i, steps) for i in iterators), strict=True):
            rows = [zip(b["index"].tolist(), b["draws"][0].tolist(), strict=True) for b in step]
            seen += [sample for across in zip(*rows, strict=True) for sample in across]
        return seen

    @pytest.mark.parametrize("seeding", ["worker", "batch"])
    def test_one_ranks_state_resumes_any_number(self, seeding):
        def at_epoch_2(loaders):
            for loader in loaders:
                loader.sampler.set_epoch(2)
            return loaders

        expected = self.read(at_epoch_2(self.ranks(2, seeding=seeding)))
        loaders = at_epoch_2(self.ranks(2, seeding=seeding, num_workers=1))
        seen = self.read(loaders, 3)
        for count, batch_size, steps in ((3, 4, 2), (3, 4, 1), (1, 6, 2), (4, 5, None)):
            state = stored(loaders[-1].state_dict())
            loaders = self.ranks(count, 120, batch_size, seeding=seeding, num_workers=1)
            seen += self.read([resumed(loader, state) for loader in loaders], steps)
        assert [index for index, _ in seen] == [index for index, _ in expected]
        assert len({draw for _, draw in seen}) == 120 or seeding == "worker"
        assert (seen == expected) == (seeding == "batch")

    def test_a_tail_that_does_not_divide_is_padded_as_the_sampler_pads(self):
        seen = self.read(before := self.ranks(2, 31), 2)
        seen += self.read([resumed(one, before[0].state_dict()) for one in self.ranks(4, 31)])
        indices = [index for index, _ in seen]
        assert (sorted(indices[:31]), indices[31:]) == (list(range(31)), indices[:1])

    def test_a_sampler_with_another_seed_is_refused(self):
        self.read(before := self.ranks(2), 2)
        (other,) = self.ranks(1)
        other.sampler.seed += 1
        with pytest.raises(feedline.Error, match="DistributedSampler's seed"):
            other.load_state_dict(before[0].state_dict())

    def test_a_state_from_the_last_step_leaves_the_next_epoch_whole(self):
        (loader,) = self.ranks(1)
        take(loader, len(loader))
        for epoch, batches in ((0, 0), (1, 30)):
            (again,) = self.ranks(1)
            resumed(again, loader.state_dict()).sampler.set_epoch(epoch)
            assert len(take(again)) == batches


class TestBadStates:
    @pytest.fixture
    def state(self):
        return state_after(DataLoader(Numbers(), 4, num_workers=1), 2)[0]

    @pytest.mark.parametrize(
        ("arguments", "complaint"),
        [
            ({"dataset": Numbers(41)}, r"len\(dataset\) was 40, and is now 41"),
            ({"batch_size": 5}, "batch_size was 4, and is now 5"),
            ({"num_workers": 2}, "num_workers was 1, and is now 2.*seeding='batch'"),
            ({"seeding": "batch"}, "seeding was 'worker'"),
            ({"dataset": samples.Stream()}, "was 'map-style', and is now 'iterable'"),
        ],
    )
    def test_one_from_another_loader_is_refused(self, state, arguments, complaint):
        loader = DataLoader(**{"dataset": Numbers(), "batch_size": 4, "num_workers": 1} | arguments)
        with pytest.raises(feedline.Error, match=complaint):
            loader.load_state_dict(state)

    def test_one_that_is_damaged_newer_or_foreign_is_refused(self, state):
        loader = DataLoader(Numbers(), 4, num_workers=1)
        for wrong, complaint in (
            (state | {"data": state["data"].replace("2", "3")}, "damaged"),
            (state | {"version": 2}, "version 2.*Upgrade"),
            ({"_snapshot": {}}, "_snapshot.*not from a Feedline DataLoader"),
            (None, "the dict that state_dict returned"),
        ):
            with pytest.raises(feedline.Error, match=complaint):
                loader.load_state_dict(wrong)
        loader.load_state_dict({})
        assert len(take(loader)) == 10


STORED = Path(__file__).parents[2] / "promises"


@pytest.mark.parametrize("file", ["loader_states_v1.jsonl"])
def test_states_of_every_format_still_resume(file):
    records = [json.loads(line) for line in (STORED / file).read_text().splitlines()]
    assert [record["case"] for record in records] == list(stored_states.CASES)
    for record in records:
        loader = resumed(stored_states.CASES[record["case"]](), record["state"])
        assert stored_states.as_lists(list(loader)) == record["rest"]
