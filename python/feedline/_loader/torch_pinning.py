"""Pins the workers' shared memory itself, so that a GPU fetches batches with no copy in between."""

import collections
import os
import queue
import threading
import warnings
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch

from feedline import _torch_internals
from feedline._loader.iterators import Pinner

# cudaHostRegisterPortable: for every device of this process.
_PORTABLE = 1


def make_pinner() -> Pinner | None:
    if torch.cuda.is_available():
        runtime, device = torch.cuda.cudart(), torch.cuda.current_device()  # type: ignore[no-untyped-call]

        def register(address: int, size: int) -> bool:
            with torch.cuda.device(device):
                return int(runtime.cudaHostRegister(address, size, _PORTABLE)) == 0

        return BlockPinner(
            register, runtime.cudaHostUnregister, lambda: torch.cuda.synchronize(device)
        )
    if (
        hasattr(torch, "accelerator")
        and torch.accelerator.is_available()
        and not torch.backends.mps.is_available()
    ):
        return CopyingPinner()
    warnings.warn(
        "'pin_memory' argument is set as true but no accelerator is found, so nothing is pinned.",
        stacklevel=6,
    )
    return None


class CopyingPinner:
    """For accelerators that have no way to pin memory that is not their own."""

    def adopt(self, slot: int, part: Any) -> Any:
        return part

    def pin(self, batch: Any) -> Any:
        return _torch_internals.pin_batch(batch)

    def forget(self, slot: int | None = None) -> None:
        pass


class BlockPinner(CopyingPinner):
    """Registers each block the first time that a worker uses it. Workers use the same few again.

    A copy with non_blocking=True may still be reading a batch that the trainer has dropped. So a
    block goes back to its worker only once the device has finished all that it had been given. A
    block that cannot be registered is copied, as small parts are.
    """

    def __init__(
        self,
        register: Callable[[int, int], bool],
        unregister: Callable[[int], Any],
        synchronize: Callable[[], None],
    ) -> None:
        self._register = register
        self._unregister = unregister
        self._synchronize = synchronize
        self._owner = os.getpid()
        # A failed call leaves its error with the thread, where PyTorch's next kernel would find it.
        self._registrar = ThreadPoolExecutor(1, "feedline-pin")
        self._lock = threading.RLock()
        # For each worker, the size of each registered block by its address.
        self._blocks: dict[int, dict[int, int]] = collections.defaultdict(dict)
        self._lent: set[int] = set()
        # Blocks that were lent when their worker went. Each is unregistered as it comes back.
        self._orphans: set[int] = set()
        # Unlike other queues, it may be used from a finalizer.
        self._dropped: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._has_releaser = False

    def adopt(self, slot: int, part: Any) -> Any:
        address = part.ctypes.data
        with self._lock:
            blocks = self._blocks[slot]
            if blocks.get(address) != part.size:
                # The worker has used their memory again, so the trainer holds none of these.
                for other in [a for a, size in blocks.items() if -size < a - address < part.size]:
                    del blocks[other]
                    self._unregister(other)
                if not self._registrar.submit(self._register, address, part.size).result():
                    return part
                blocks[address] = part.size
            self._lent.add(address)
            if not self._has_releaser:
                self._has_releaser = True
                threading.Thread(target=self._release, name="feedline-unpin", daemon=True).start()
        # NumPy would make `part` itself the base of a plain view's views.
        lease = np.frombuffer(memoryview(part), np.uint8)
        weakref.finalize(lease, self._dropped.put, part).atexit = False  # type: ignore[misc]
        return lease

    def forget(self, slot: int | None = None) -> None:
        """An address must not stay registered once other memory can be mapped there."""
        if os.getpid() != self._owner:
            return
        with self._lock:
            for worker in list(self._blocks) if slot is None else [slot]:
                for address in self._blocks.pop(worker, ()):
                    if address in self._lent:
                        self._orphans.add(address)
                    else:
                        self._unregister(address)

    def _release(self) -> None:
        """Runs for as long as a block is lent."""
        while self._release_some():
            pass

    def _release_some(self) -> bool:
        parts = [self._dropped.get()]
        while not self._dropped.empty():
            parts.append(self._dropped.get())
        self._synchronize()
        with self._lock:
            for address in (part.ctypes.data for part in parts):
                self._lent.remove(address)
                if address in self._orphans:
                    self._orphans.remove(address)
                    self._unregister(address)
            self._has_releaser = bool(self._lent)
            return self._has_releaser
