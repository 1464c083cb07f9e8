"""A dataset through the plug-in, for the TensorFlow that it was built against."""

import functools
import os
from typing import Any

import numpy as np
import tensorflow as tf

from feedline import _process, _tf_build, _tf_internals
from feedline._request import Request, Service


@functools.cache
def _library() -> Any:
    return tf.load_op_library(str(_tf_build.built_file("plugin.so")))


def dataset(
    service: Service, request: Request, element_spec: Any, cardinality: tf.Tensor, temporary: bool
) -> tf.data.Dataset:
    _process.claim_grpc()
    security = service.security
    # In the orders of src/plugin/dataset_op.cc.
    texts = [
        service.address,
        os.fspath(security.tls_cert),
        os.fspath(security.tls_key),
        os.fspath(security.tls_ca),
        security.tls_server_name,
        os.fspath(security.token_file),
        "yes" if security.plaintext_token else "",
        request.dataset_id,
        request.job_name,
        request.trainer_id,
        request.transport,
        "",  # The op chooses the key of its count of epochs.
    ]
    numbers = [
        request.sharding,
        request.num_consumers,
        request.consumer_index,
        request.any_worker,
        request.buffer_bytes,
        request.buffer_elements,
        cardinality,
        request.epoch,
        temporary,
        request.rank,
        request.world_size,
        request.remainder,
        request.seeded,
        request.seed,
        request.ordered,
        request.lanes,
    ]
    specs = _tf_internals.flat_tensor_specs(element_spec)
    handle = _library().feedline_dataset(
        tf.stack(texts),
        tf.stack(
            [
                tf.cast(number if tf.is_tensor(number) else np.int64(number), tf.int64)
                for number in numbers
            ]
        ),
        output_types=[spec.dtype for spec in specs],
        output_shapes=[spec.shape for spec in specs],
    )
    return tf.data.experimental.from_variant(handle, element_spec)
