"""Saves a dataset through the service and waits for the snapshot, or cancels one."""

import os
import re
import time
from typing import TYPE_CHECKING, NamedTuple

from feedline import _native, _request
from feedline._errors import CODES, Error, InvalidArgumentError, from_status
from feedline._request import Address, Service
from feedline._security import Security

if TYPE_CHECKING:
    import tensorflow as tf

_COMPRESSIONS = {"auto": "SNAPPY", "snappy": "SNAPPY", "gzip": "GZIP", "zlib": "ZLIB", "none": ""}
_POLL_SECONDS = 0.1
# As long as TensorFlow's workers wait for a dispatcher that is restarting.
_OUTAGE_SECONDS = 3600.0


class _Progress(NamedTuple):
    done: bool
    # The number of a status code, if it has failed.
    failure: int = 0
    splits_dealt: int = 0
    # 0 if unknown.
    splits_total: int = 0
    elements: int = 0
    size: int = 0
    note: str = ""


def _full_path(path: str | os.PathLike[str]) -> str:
    """The servers would each take a relative path from a folder of their own."""
    text = os.fspath(path)
    if not text.strip():
        raise InvalidArgumentError("path is empty. Give the snapshot's folder.")
    return text if "://" in text else os.path.abspath(os.path.expanduser(text))


def _serialize(dataset: "tf.data.Dataset | None") -> tuple[bytes, bytes]:
    """The graph and the element spec."""
    import tensorflow as tf

    from feedline import _tf_dataset, _tf_spec

    if not isinstance(dataset, tf.data.Dataset) or not tf.executing_eagerly():
        raise InvalidArgumentError(
            f"feedline.save got a {type(dataset).__name__}. Call it eagerly, on a tf.data.Dataset."
        )
    if dataset.cardinality() == tf.data.INFINITE_CARDINALITY:
        raise InvalidArgumentError(
            "Saving an infinite dataset is not allowed. Move .repeat() after the load."
        )
    element_spec = _tf_spec.encode_for_load(dataset.element_spec)
    return _tf_dataset.serialize(dataset).numpy(), element_spec


def _connect(service: Address, security: Security | None) -> _native.SnapshotClient:
    where = Service.of(service, security)
    return _native.SnapshotClient(*where.native(), where.connect_timeout)


def _stored_error(text: str) -> Error:
    """From a StatusProto in text format, whose module moves between TensorFlow's releases."""
    from google.protobuf import text_encoding

    code = re.search(r"^code: (\w+)$", text, re.MULTILINE)
    message = re.search(r'^message: "(.*)"$', text, re.MULTILINE)
    if not code or not message or code[1] not in CODES:
        return Error(text)
    return from_status(CODES.index(code[1]), text_encoding.CUnescape(message[1]), final=True)


def _progress_on_disk(path: str) -> _Progress:
    import tensorflow as tf

    if tf.io.gfile.exists(f"{path}/ERROR"):
        with tf.io.gfile.GFile(f"{path}/ERROR") as file:
            raise _stored_error(file.read())
    if not tf.io.gfile.exists(path):
        raise Error(
            f"{path} is not on this machine, and TensorFlow's dispatcher reports no progress. "
            "Call feedline.save where the servers' file system is mounted.",
            "NOT_FOUND",
        )
    return _Progress(tf.io.gfile.exists(f"{path}/DONE"))


def _progress(client: _native.SnapshotClient, path: str) -> _Progress:
    deadline = time.monotonic() + _OUTAGE_SECONDS
    while True:
        try:
            progress = _Progress(*client.describe(path))
        except Error as error:
            if error.code == "UNIMPLEMENTED":
                return _progress_on_disk(path)
            if error.code not in ("UNAVAILABLE", "CANCELLED") or time.monotonic() > deadline:
                raise
            time.sleep(_POLL_SECONDS)
            continue
        if progress.failure:
            raise from_status(progress.failure, progress.note.encode(), final=True)
        return progress


def save(
    dataset: "tf.data.Dataset | None",
    path: str | os.PathLike[str],
    service: Address,
    compression: str | None = "AUTO",
    *,
    resume: bool = False,
    progress: bool = True,
    security: Security | None = None,
) -> None:
    """Has the workers run a pipeline once and save its elements. Returns when they are done.

    Read the snapshot with `tf.data.Dataset.load(path)`. If it fails, this raises `feedline.Error`.
    If you interrupt the wait, the workers go on writing. See docs/snapshots.md.

    Args:
        dataset: A finite tf.data.Dataset. With `resume`, None means whatever pipeline is stored.
        path: A new folder, which the dispatcher and the workers can all see.
        service: The dispatcher, as "grpc://HOST:PORT". It must have a work_dir.
        compression: "AUTO", which means Snappy, or "SNAPPY", "GZIP", "ZLIB" or None.
        resume: If `path` already holds a snapshot of the same pipeline, carries on with it.
        progress: Shows a progress bar on standard error.
        security: TLS and the token. By default they come from FEEDLINE_CREDENTIALS.
    """
    from tqdm.auto import tqdm

    folder = _full_path(path)
    name = _request.choice("compression", compression or None, tuple(_COMPRESSIONS))
    graph, element_spec = (b"", b"") if dataset is None and resume else _serialize(dataset)
    client = _connect(service, security)
    client.begin(graph, folder, element_spec, _COMPRESSIONS[name], resume)
    with tqdm(desc="Saving", unit=" splits", disable=not progress) as bar:
        while True:
            now = _progress(client, folder)
            bar.total = now.splits_total or None
            saved = f"{now.elements:,} elements, {tqdm.format_sizeof(now.size, 'B')}"
            bar.set_postfix_str(now.note or (saved if now.size else ""), refresh=False)
            if not bar.update(now.splits_dealt - bar.n):
                bar.refresh()
            if now.done:
                return
            time.sleep(_POLL_SECONDS)


def cancel_snapshot(
    service: Address, path: str | os.PathLike[str], *, security: Security | None = None
) -> None:
    """Makes the snapshot that is being written at `path` fail, which frees its workers.

    Its readers get an error, and so does any `save` that is waiting for it. Its folder stays until
    you delete it. Cancelling a snapshot that has already failed does nothing. Cancelling a complete
    one raises `feedline.Error`.
    """
    _connect(service, security).cancel(_full_path(path))
