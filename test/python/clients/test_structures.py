"""Elements come back in the dataset's own structure, or are refused with the way out."""

import collections
import dataclasses
import enum
import functools

import feedline
import numpy as np
import pytest
import tensorflow as tf
from reading import run_script

Dataset = tf.data.Dataset
stock_api = tf.data.experimental.service
Pair = collections.namedtuple("Pair", ["second", "first"])


class Level(enum.IntEnum):
    LOW = 3


@dataclasses.dataclass
class Box:
    value: tf.Tensor

    def __tf_flatten__(self):
        return None, (self.value,)

    @classmethod
    def __tf_unflatten__(cls, _, components):
        return cls(*components)


def nest(depth):
    return functools.reduce(lambda inner, _: {"k": inner}, range(depth), 1)


def as_lists(element):
    match element:
        case dict():
            return {key: as_lists(part) for key, part in element.items()}
        case tf.RaggedTensor():
            return element.to_list()
        case feedline.RaggedArray():
            return element.tolist()
        case tuple():
            return (
                type(element).__name__,
                getattr(element, "_fields", ()),
                [*map(as_lists, element)],
            )
    return None if element is None else np.asarray(element).tolist()


ELEMENTS = {
    "integers": lambda: {10: 1, 9: "nine", -1: 2.5},
    "bytes": lambda: {b"b": 1, b"\xff": 2, b"a": 3},
    "only text bytes": lambda: {b"b": 1, b"a": 2},
    "other keys": lambda: (
        {(1, "b"): 1, (1, "a"): 2},
        {0.5: 3, False: 4, np.int64(7): 5, Level.LOW: 6},
        {None: 7},
    ),
    "mixed": lambda: {
        "z": Pair({2: tf.ragged.constant([[1], []]), 1: None}, ()),
        "a": {},
        "b": {0: (1, 2)},
    },
    "deep": lambda: nest(40),
}


@pytest.mark.parametrize("name", ELEMENTS)
def test_every_reader_gives_the_same_dicts(one_worker, name):
    dataset = Dataset.from_tensors(ELEMENTS[name]())
    expected = [*map(as_lists, dataset)]
    for _ in range(2):
        feedline.register_dataset(one_worker.service, dataset, dataset_id=name)
    assert [*map(as_lists, feedline.read(one_worker.service, name))] == expected
    remote = feedline.from_dataset_id("distributed_epoch", one_worker.service, name)
    assert remote.element_spec == dataset.element_spec
    assert [*map(as_lists, remote)] == expected


def test_integer_keys_come_through_a_loaders_worker(one_worker):
    script = """
        import sys, torch, feedline.torch
        dataset = feedline.torch.Dataset(*sys.argv[1:])
        for element in torch.utils.data.DataLoader(dataset, batch_size=None, num_workers=1):
            print({key: value.item() for key, value in element.items()})
    """
    dataset = Dataset.from_tensors({10: 1, 9: 2})
    feedline.register_dataset(one_worker.service, dataset, dataset_id="for torch")
    assert run_script(script, one_worker.service, "for torch") == "{9: 2, 10: 1}"


def test_a_deep_spec_from_tensorflows_client_is_read_or_refused(one_worker):
    dataset_id = stock_api.register_dataset(one_worker.service, Dataset.from_tensors(nest(40)))
    assert [*map(as_lists, feedline.read(one_worker.service, dataset_id))] == [nest(40)]
    with pytest.raises(feedline.Error, match=r"too deeply.* pass element_spec"):
        feedline.from_dataset_id("distributed_epoch", one_worker.service, dataset_id)


def test_tensorflows_reader_does_not_guess_at_a_structure_that_it_cannot_decode(one_worker):
    dataset = Dataset.from_tensors({2: 20, 1: 10})
    dataset_id = feedline.register_dataset(one_worker.service, dataset)
    read = functools.partial(stock_api.from_dataset_id, "parallel_epochs", one_worker.service)
    with pytest.raises(ValueError, match=r"feedline\.OutlinedSpec"):
        read(dataset_id)
    assert [*map(as_lists, read(dataset_id, dataset.element_spec))] == [{1: 10, 2: 20}]


@pytest.mark.parametrize(
    ("element", "phrase"), [(Box(1), "hold a Box"), ({frozenset(): 1}, "the key frozenset")]
)
def test_a_structure_that_cannot_be_described_needs_a_reader_that_knows_it(
    one_worker, element, phrase
):
    dataset = Dataset.from_tensors(element)
    dataset_id = feedline.register_dataset(one_worker.service, dataset)
    with pytest.raises(feedline.Error, match=phrase):
        feedline.read(one_worker.service, dataset_id)
    read = functools.partial(feedline.from_dataset_id, "parallel_epochs", one_worker.service)
    with pytest.raises(feedline.Error, match=phrase):
        read(dataset_id)
    assert list(read(dataset_id, dataset.element_spec)) == list(dataset)


@pytest.mark.parametrize("wrap", [lambda steps: steps, tf.experimental.Optional.from_value])
def test_elements_that_hold_datasets_are_refused_at_once(one_worker, wrap):
    episodes = Dataset.range(3).map(lambda n: {"steps": wrap(Dataset.range(n))})
    with pytest.raises(feedline.Error, match=r"hold a dataset.*flat_map"):
        episodes.apply(feedline.distribute("distributed_epoch", one_worker.service))
