"""A TensorFlow dataset's element_spec, as the bytes that a dispatcher keeps."""

from typing import Any

from tensorflow.core.protobuf import struct_pb2
from tensorflow.python.saved_model import nested_structure_coder


def encode(element_spec: Any) -> bytes:
    try:
        spec = nested_structure_coder.encode_structure(element_spec)
    except (nested_structure_coder.NotEncodableError, TypeError):
        return b""
    encoded: bytes = spec.SerializeToString(deterministic=True)
    return encoded


def decode(encoded: bytes) -> Any:
    return nested_structure_coder.decode_proto(struct_pb2.StructuredValue.FromString(encoded))
