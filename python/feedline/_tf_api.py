"""TensorFlow's three functions, with its arguments. They import it only when they are called."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from feedline import _request
from feedline._errors import InvalidArgumentError, WrongKindError
from feedline._request import Address, DatasetId, ProcessingMode, Request, Service
from feedline._security import Security

if TYPE_CHECKING:
    import tensorflow as tf

_AUTOTUNE = -1
# Registration, in include/feedline/client.h.
_LASTING, _REPLACING, _TEMPORARY = range(3)
_COMPRESSIONS = ("none", "auto", "snappy")


def _compression_number(compression: str | None) -> int:
    return _COMPRESSIONS.index(_request.choice("compression", compression, _COMPRESSIONS))


def _request_for(
    processing_mode: ProcessingMode,
    job_name: Any,
    consumer_index: Any,
    num_consumers: Any,
    max_outstanding_requests: Any,
    data_transfer_protocol: str | None,
    cross_trainer_cache: Any,
    target_workers: str,
    epoch: Any,
    rank: Any,
    world_size: Any,
    remainder: str,
    seed: Any,
    ordered: bool,
    lanes: Any,
    **_others: Any,
) -> Request | None:
    """All but the dataset's id. None for TensorFlow's in-process workers, which only it reaches."""
    from feedline._tf_dataset import integer_or_tensor, text_or_tensor

    _request.check_job(job_name, num_consumers, consumer_index)
    target = _request.choice("target_workers", target_workers, ("auto", "any", "local"))
    protocol = _request.text("data_transfer_protocol", data_transfer_protocol)
    transport = (protocol or "grpc").strip().lower()
    epoch = integer_or_tensor("epoch", epoch)
    if cross_trainer_cache is not None and not hasattr(cross_trainer_cache, "trainer_id"):
        raise WrongKindError.of(
            "cross_trainer_cache",
            cross_trainer_cache,
            "a tf.data.experimental.service.CrossTrainerCache",
        )
    if target == "local" or transport == "local":
        if not isinstance(epoch, int) or epoch != 0:
            raise InvalidArgumentError(
                f"epoch is {epoch}, but local workers are read through TensorFlow's client, which "
                "always begins at 0. Use target_workers='AUTO'."
            )
        if ordered or any(value is not None for value in (rank, world_size, seed, lanes)):
            raise InvalidArgumentError(
                "Local workers are read through TensorFlow's client, which knows no ranks, order "
                "or seed. Use target_workers='AUTO'."
            )
        return None
    limit = max_outstanding_requests
    limit = _AUTOTUNE if limit is None else integer_or_tensor("max_outstanding_requests", limit)
    if isinstance(limit, int) and limit < 1 and limit != _AUTOTUNE:
        raise InvalidArgumentError(
            f"max_outstanding_requests is {limit}. Make it positive, or None."
        )
    request = Request(
        dataset_id="",
        sharding=_request.sharding_number(processing_mode),
        job_name=text_or_tensor("job_name", job_name),
        epoch=epoch,
        num_consumers=integer_or_tensor(
            "num_consumers", 0 if num_consumers is None else num_consumers
        ),
        consumer_index=integer_or_tensor(
            "consumer_index", 0 if consumer_index is None else consumer_index
        ),
        trainer_id=cross_trainer_cache.trainer_id if cross_trainer_cache else "",
        any_worker=target == "any",
        transport="auto" if transport == "grpc" else transport,
        buffer_elements=limit,
    )
    return _request.with_order(
        request, rank, world_size, remainder, seed, ordered, lanes, integer_or_tensor
    )


def distribute(
    processing_mode: ProcessingMode,
    service: Address,
    job_name: str | None = None,
    consumer_index: Any = None,
    num_consumers: Any = None,
    max_outstanding_requests: Any = None,
    data_transfer_protocol: str | None = None,
    compression: str | None = "AUTO",
    cross_trainer_cache: Any = None,
    target_workers: str = "AUTO",
    *,
    epoch: Any = 0,
    rank: Any = None,
    world_size: Any = None,
    remainder: str = "spread",
    seed: Any = None,
    ordered: bool = False,
    lanes: Any = None,
    security: Security | None = None,
) -> Callable[["tf.data.Dataset"], "tf.data.Dataset"]:
    """As `tf.data.experimental.service.distribute`, through Feedline's reader.

    `data_transfer_protocol` may also be "shm", "stream" or "unary". `epoch` is the number of the
    first iterator's epoch, and later iterators count on from it. The keywords from `rank` to
    `lanes` are those of `feedline.read`. `tf.train.Checkpoint` saves and restores an iterator.
    """
    arguments = dict(locals())
    from feedline import _tf_dataset

    request = _request_for(**arguments)
    if request is None:
        stock: Callable[[Any], Any] = _tf_dataset.call_stock_api("distribute", arguments)
        return stock
    where = Service.of(service, security)
    compression_number = _compression_number(compression)

    def apply(dataset: "tf.data.Dataset") -> "tf.data.Dataset":
        dataset_id = _tf_dataset.register(where, dataset, compression_number, "", _TEMPORARY)
        return _tf_dataset.read(
            where, request._replace(dataset_id=dataset_id), dataset.element_spec, temporary=True
        )

    return apply


def register_dataset(
    service: Address,
    dataset: "tf.data.Dataset",
    compression: str | None = "AUTO",
    dataset_id: str | None = None,
    *,
    replace: bool = False,
    security: Security | None = None,
) -> "tf.Tensor":
    """As `tf.data.experimental.service.register_dataset`. Any kind of reader can use the id.

    If `dataset_id` has another pipeline, that is an error, unless `replace` is set. Epochs that are
    under way then finish with the old one.
    """
    from feedline import _tf_dataset

    name = "" if dataset_id is None else _request.id_text(dataset_id)
    if replace and not name:
        raise InvalidArgumentError("replace=True needs the dataset_id of the dataset to replace.")
    return _tf_dataset.register(
        Service.of(service, security),
        dataset,
        _compression_number(compression),
        name,
        _REPLACING if replace else _LASTING,
    )


def from_dataset_id(
    processing_mode: ProcessingMode,
    service: Address,
    dataset_id: DatasetId,
    element_spec: Any = None,
    job_name: Any = None,
    consumer_index: Any = None,
    num_consumers: Any = None,
    max_outstanding_requests: Any = None,
    data_transfer_protocol: str | None = None,
    cross_trainer_cache: Any = None,
    target_workers: str = "AUTO",
    *,
    epoch: Any = 0,
    rank: Any = None,
    world_size: Any = None,
    remainder: str = "spread",
    seed: Any = None,
    ordered: bool = False,
    lanes: Any = None,
    security: Security | None = None,
) -> "tf.data.Dataset":
    """As `tf.data.experimental.service.from_dataset_id`, through Feedline's reader.

    The keywords are those of `distribute`.
    """
    arguments = dict(locals())
    from feedline import _tf_dataset

    request = _request_for(**arguments)
    if request is None:
        return _tf_dataset.call_stock_api("from_dataset_id", arguments)
    request = _tf_dataset.with_dataset_id(request, dataset_id)
    return _tf_dataset.read(Service.of(service, security), request, element_spec)
