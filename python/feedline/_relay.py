"""Reads through a new interpreter, for a forked process in which gRPC cannot run.

The relay fetches one element for each request, so it holds none that cannot be given back.
"""

import os
import signal
import subprocess
import sys
import threading
import weakref
from contextlib import closing, suppress
from multiprocessing.connection import Connection, Pipe
from queue import SimpleQueue
from typing import Any

from feedline import _process
from feedline._errors import Error
from feedline._request import Description, Request, Service
from feedline._structure import Flat


class RelayedReader:
    def __init__(self, service: Service, dataset_id: str, request: Request | None) -> None:
        """With no `request`, it only describes the dataset."""
        self._pipe, far_end = Pipe()
        with far_end:
            relay = subprocess.Popen(
                [sys.executable, "-c", f"import {__name__} as r; r.serve({far_end.fileno()})"],
                pass_fds=[far_end.fileno()],
                stdin=subprocess.DEVNULL,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
            )
        self._reads = request is not None
        self._owner = os.getpid()
        self._finalize = weakref.finalize(self, _dismiss, self._pipe, relay, self._owner)
        self._asked = False
        self._last_state: bytes | Error | None = None
        self.description = Description(*self._ask((service, dataset_id, request)))

    def next(self) -> Flat | None:
        flat: Flat | None = self._ask("next")
        return flat

    def state(self) -> bytes:
        if isinstance(self._last_state, Error):
            raise self._last_state
        if self._asked:
            raise Error(
                "No exact state can be saved, since a read was interrupted. Read on first.",
                "FAILED_PRECONDITION",
            )
        state: bytes = self._last_state or self._ask("state")
        return state

    def close(self) -> None:
        if self._reads and self._finalize.alive and self._owner == os.getpid():
            try:
                self._last_state = self.state()
            except Error as error:
                self._last_state = error
        self._finalize()

    def _ask(self, question: object) -> Any:
        try:
            # After Ctrl-C the last question's answer is still to come.
            if not self._asked:
                self._pipe.send(question)
            self._asked = True
            answer = self._pipe.recv()
        except (EOFError, OSError) as cause:
            raise Error(
                "The process that reads for this forked one has ended.", "ABORTED"
            ) from cause
        self._asked = False
        if isinstance(answer, Exception):
            raise answer
        return answer


def describe(service: Service, dataset_id: str) -> Description:
    """Never starts gRPC in this process, since that would slow every reader that it forks."""
    if _process.has_used_grpc() and _process.can_use_grpc():
        return Description(*service.client().describe(dataset_id))
    with closing(RelayedReader(service, dataset_id, None)) as relay:
        return relay.description


def _dismiss(pipe: "Connection[Any, Any]", relay: subprocess.Popen[bytes], owner: int) -> None:
    if os.getpid() != owner:
        return
    # Said aloud, since a later fork may hold the pipe open.
    with pipe, suppress(OSError):
        pipe.send(None)
    relay.wait()


def serve(descriptor: int) -> None:
    """The relay's main function. It ends when it is dismissed, or when its owner has died."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    pipe: Connection[Any, Any] = Connection(descriptor)
    questions: SimpleQueue[Any] = SimpleQueue()
    threading.Thread(target=_answer, args=(questions, pipe), daemon=True).start()
    with suppress(EOFError, OSError):
        while question := pipe.recv():
            questions.put(question)


def _answer(questions: SimpleQueue[Any], pipe: "Connection[Any, Any]") -> None:
    service, dataset_id, request = questions.get()
    with suppress(OSError):
        try:
            description = service.client().describe(dataset_id)
            if request is None:
                pipe.send(description)
                return
            reader = service.client().read(request.suited_to(Description(*description)))
        except Exception as error:
            pipe.send(error)
            return
        _process.end_at_exit(pipe, reader.close)
        pipe.send(description)
        while question := questions.get():
            try:
                pipe.send(reader.next() if question == "next" else reader.state())
            except Exception as error:
                pipe.send(error)
