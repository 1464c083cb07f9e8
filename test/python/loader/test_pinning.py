"""Pinning, against a stand-in for CUDA's three calls. No test here uses a GPU."""

import threading
import time

import pytest
import torch
from feedline import _torch_internals
from feedline._loader import torch_driver
from feedline._loader.torch_pinning import BlockPinner
from feedline.torch import DataLoader
from samples import kill_workers

PICTURES = [torch.full((100, 100), float(n)) for n in range(60)]


class Device:
    def __init__(self):
        self.pinned, self.registrations, self.refuses = {}, 0, False
        self.idle = threading.Event()
        self.idle.set()

    def register(self, address, size):
        assert all(a + n <= address or address + size <= a for a, n in self.pinned.items())
        self.registrations += 1
        if not self.refuses:
            self.pinned[address] = size
        return not self.refuses

    def has_pinned(self, tensor):
        return self.pinned.get(tensor.data_ptr()) == tensor.nbytes


@pytest.fixture
def device(monkeypatch):
    device = Device()
    pinner = BlockPinner(device.register, device.pinned.pop, device.idle.wait)
    monkeypatch.setattr(torch_driver, "make_pinner", lambda: pinner)
    monkeypatch.setattr(_torch_internals, "pin_batch", lambda batch: batch)
    yield device
    # Everything is unregistered in the end.
    while device.pinned:
        time.sleep(0.01)


def test_batches_of_changing_sizes_lie_in_pinned_blocks_through_a_death(device):
    sizes = [list(range(n % 4 + 1)) for n in range(40)]
    loader = DataLoader(PICTURES, batch_sampler=sizes, num_workers=2, pin_memory=True)
    for step, batch in enumerate(loader):
        assert device.has_pinned(batch)
        assert batch[:, 0, 0].tolist() == sizes[step]
        if step == 10:
            kept = batch
            kill_workers()
    assert device.has_pinned(kept)


def test_no_block_is_used_again_while_the_device_may_be_reading_it(device):
    device.idle.clear()
    loader = DataLoader(PICTURES, 2, num_workers=1, pin_memory=True)
    assert len({batch.data_ptr() for batch in loader}) == len(device.pinned) == 30
    device.idle.set()


def test_a_block_that_cannot_be_pinned_is_delivered_all_the_same(device):
    device.refuses = True
    batches = DataLoader(PICTURES, 2, num_workers=1, pin_memory=True)
    assert torch.equal(torch.cat(list(batches)), torch.stack(PICTURES))
    assert device.registrations == 30


@pytest.mark.skipif(torch.accelerator.is_available(), reason="needs a machine with no accelerator")
def test_with_no_accelerator_it_only_warns():
    with pytest.warns(UserWarning, match="no accelerator is found"):
        assert len(list(DataLoader(PICTURES, 30, pin_memory=True))) == 2
