"""Reads a registered dataset as NumPy arrays."""

from typing import Any, Self

from feedline import _native, _process, _request
from feedline._relay import RelayedReader
from feedline._request import Address, DatasetId, ProcessingMode, Request, Service
from feedline._security import Security
from feedline._structure import Convert, builder


class Reader:
    """One epoch: an iterator and a context manager. Only `read` makes one.

    After a `feedline.Error`, reading may go on unless it is `final`.
    """

    def __init__(self, service: Service, request: Request, convert: Convert | None = None) -> None:
        self._source: _native.Reader | RelayedReader
        if _process.can_use_grpc():
            client = service.client()
            element_spec, *_ = client.describe(request.dataset_id)
            self._source = client.read(*request)
        else:
            self._source = RelayedReader(service, request.dataset_id, request)
            element_spec = self._source.description.element_spec
        self._build = builder(element_spec, convert)
        self._next = self._source.next
        self._open = True
        _process.end_at_exit(self, self._source.close)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        if self._open and (flat := self._next()) is not None:
            return self._build(flat)
        self.close()
        raise StopIteration

    def close(self) -> None:
        """Leaves the job, and gives what was fetched ahead to its other readers."""
        self._open = False
        self._source.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def make_request(
    dataset_id: DatasetId,
    processing_mode: ProcessingMode,
    job_name: str | None,
    target_workers: str = "AUTO",
    transport: str = "auto",
    buffer_bytes: int = _native.DEFAULT_BUFFER_BYTES,
) -> Request:
    """The request is for epoch 0, and is neither coordinated nor cached."""
    _request.check_job(job_name, None, None)
    dataset = _request.id_text(dataset_id)
    job_name = _request.text("job_name", job_name)
    return Request(
        dataset_id=dataset,
        sharding=_request.sharding_number(processing_mode),
        job_name="/".join(_request.job_name_parts(dataset, job_name)) if job_name else "",
        any_worker=_request.choice("target_workers", target_workers, ("auto", "any")) == "any",
        transport=_request.text("transport", transport),
        buffer_bytes=_request.integer("buffer_bytes", buffer_bytes),
    )


def read(
    service: Address,
    dataset_id: DatasetId,
    processing_mode: ProcessingMode = "distributed_epoch",
    job_name: str | None = None,
    *,
    epoch: int = 0,
    consumer_index: int | None = None,
    num_consumers: int | None = None,
    trainer_id: str | None = None,
    target_workers: str = "AUTO",
    transport: str = "auto",
    buffer_bytes: int = _native.DEFAULT_BUFFER_BYTES,
    security: Security | None = None,
    connect_timeout: float = _request.DEFAULT_CONNECT_TIMEOUT,
) -> Reader:
    """Reads one epoch of a registered dataset, as NumPy arrays in the dataset's own structure.

    Args:
        service: The dispatcher, Feedline's or TensorFlow's, as "grpc://HOST:PORT".
        dataset_id: What `register_dataset` returned.
        processing_mode: "distributed_epoch" gives each element once, and "parallel_epochs" once
            from each worker. TensorFlow's ShardingPolicy, or a member's name, also works.
        job_name: Readers that give the same name and `epoch` divide that epoch among them.
        epoch: Counts from 0. In one run of a named job, an epoch can be read only once.
        consumer_index: With `num_consumers`, makes this a coordinated read.
        trainer_id: Reads through the cross-trainer cache, under this name.
        target_workers: "ANY" also reads other machines' workers that are tagged COLOCATED.
        transport: "auto", "shm", "stream" or "unary".
        buffer_bytes: The most to fetch ahead, though each worker may always send one element.
        connect_timeout: Seconds to wait for the dispatcher's first answer to this process.
    """
    _request.check_job(job_name, num_consumers, consumer_index)
    request = make_request(
        dataset_id, processing_mode, job_name, target_workers, transport, buffer_bytes
    )._replace(
        epoch=_request.integer("epoch", epoch),
        num_consumers=_request.integer("num_consumers", num_consumers or 0),
        consumer_index=_request.integer("consumer_index", consumer_index or 0),
        trainer_id=_request.text("trainer_id", trainer_id),
    )
    return Reader(Service.of(service, security, connect_timeout), request)
