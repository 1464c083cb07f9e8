"""A dataset that calls Python for its batches, and whose iterator tf.train.Checkpoint can save.

TensorFlow cannot save a generator, but it does save the tensors that a `scan` carries along. Those
are the reader's state, and a ticket that leads back to the live reader. A ticket is good for one
call. An iterator whose ticket leads nowhere, as after a restart, opens a reader from the state.
"""

import secrets
import weakref
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
import tensorflow as tf

from feedline._errors import Error

# TensorFlow copies an array that is less aligned than this, and otherwise keeps it alive.
_ALIGNMENT = 64


class Batches(Protocol):
    state: Callable[[], bytes]

    def __next__(self) -> tuple[Any, ...]: ...


class _Ticket(np.ndarray[Any, Any]):
    """Its reader lives for as long as an iterator holds the ticket's tensor."""

    batches: Batches


def dataset(
    open_epoch: Callable[..., Batches],
    arguments: tuple[Any, ...],
    columns: tuple[tf.TensorSpec, ...],
    has_rank: bool,
) -> tf.data.Dataset:
    """`open_epoch` takes a state, which is empty for a new epoch, and then the `arguments`."""
    nothing = tuple(np.empty([0, *spec.shape[1:]], spec.dtype.as_numpy_dtype) for spec in columns)
    tickets: weakref.WeakValueDictionary[int, _Ticket] = weakref.WeakValueDictionary()

    def issue(batches: Batches) -> np.ndarray[Any, Any]:
        number = secrets.randbits(63)
        ticket = tickets[number] = _Ticket([_ALIGNMENT], np.int64)
        ticket.batches = batches
        first = -ticket.ctypes.data % _ALIGNMENT // ticket.itemsize
        ticket[first : first + 2] = number, has_rank
        return np.frombuffer(ticket.data, np.int64, 2, first * ticket.itemsize)

    def advance(ticket: Any, state: bytes, flaw: bytes, *values: Any) -> list[Any]:
        number, had_rank = ticket
        if (live := tickets.pop(number, None)) is not None:
            batches = live.batches
            try:
                batch = next(batches, None)
            except Error:
                # The scan keeps its old ticket, and reading may go on.
                tickets[number] = live
                raise
        elif flaw or (state and has_rank and not had_rank):
            cause = flaw.decode() or "Its reader had no rank. Restore it into one that has none."
            raise Error(f"The checkpoint's iterator cannot go on. {cause}", "FAILED_PRECONDITION")
        else:
            # Reading comes with the next call, so that an error finds the reader with a ticket.
            batches, batch = open_epoch(state, *values), nothing
        try:
            state, flaw = batches.state(), b""
        except Error as error:
            flaw = str(error).encode()
        return [issue(batches), state, flaw, batch is not None, *(batch or nothing)]

    def step(carried: tuple[tf.Tensor, ...], _: tf.Tensor) -> tuple[Any, Any]:
        specs = [*map(tf.TensorSpec.from_tensor, carried), tf.TensorSpec([], tf.bool), *columns]
        dtypes = [spec.dtype for spec in specs]
        results = tf.numpy_function(advance, [*carried, *arguments], dtypes, stateful=False)
        ticket, state, flaw, more, *batch = map(tf.ensure_shape, results, (s.shape for s in specs))
        return (ticket, state, flaw), (more, tuple(batch))

    start = tf.zeros([2], tf.int64), tf.constant(b""), tf.constant(b"")
    scanned = tf.data.Dataset.from_tensors(0).repeat().scan(start, step)
    return scanned.take_while(lambda more, _: more).map(lambda _, batch: batch)
