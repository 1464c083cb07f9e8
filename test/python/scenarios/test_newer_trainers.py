"""Graphs from a TensorFlow that is newer than the workers'."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import raw_rpc
import tensorflow as tf
from packaging.version import Version
from reading import OFF, numbers
from tensorflow.core.framework import op_def_pb2

Dataset = tf.data.Dataset
NUMBER = tf.TensorSpec([], tf.int64)
LIST_OPS = """
import sys
from tensorflow.python.client import pywrap_tf_session as api
ops = api.TF_GetAllOpList()
sys.stdout.buffer.write(api.TF_GetBuffer(ops))
"""


def read_with(cluster, name, op, attribute, value):
    """Reads a pipeline in which every node of `op` has the attribute."""
    dataset = Dataset.range(3).map(lambda i: tf.TensorArray(tf.int64, 1).write(0, i).read(0))
    graph = tf.compat.v1.GraphDef.FromString(dataset._as_serialized_graph().numpy())
    graph.versions.producer = 9999
    nodes = [*graph.node, *(node for each in graph.library.function for node in each.node_def)]
    chosen = [node for node in nodes if node.op == op]
    assert chosen
    for node in chosen:
        node.attr[attribute].CopyFrom(tf.compat.v1.AttrValue(**value))
    raw_rpc.register_graph(cluster, graph, name)
    service = tf.data.experimental.service
    return numbers(service.from_dataset_id(OFF, cluster.service, name, NUMBER).take(3))


def test_a_known_attribute_passes_only_at_its_default(one_worker):
    def read(dtype):
        value = {"type": dtype.as_datatype_enum}
        return read_with(one_worker, f"Tshape {dtype.name}", "TensorListGetItem", "Tshape", value)

    assert read(tf.int32) == [0, 1, 2]
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"Tshape=DT_INT64.* DT_INT32"):
        read(tf.int64)


@pytest.mark.parametrize("value", [{"b": False}, {"i": 0}, {"s": b""}, {"b": True}], ids=str)
def test_an_unknown_attribute_is_refused_whatever_its_value(one_worker, value):
    pattern = r"RangeDataset .* forwards=.* 9999.* 2\.19\.1"
    with pytest.raises(tf.errors.InvalidArgumentError, match=pattern):
        read_with(one_worker, f"forwards {value}", "RangeDataset", "forwards", value)


@pytest.mark.skipif(Version(tf.__version__) <= Version("2.19.1"), reason="for ./run test-wheels")
def test_every_attribute_that_this_trainer_adds_is_known():
    def attributes(python):
        listed = subprocess.run([python, "-c", LIST_OPS], capture_output=True, check=True).stdout
        ops = op_def_pb2.OpList.FromString(listed).op
        return {op.name: {attribute.name for attribute in op.attr} for op in ops}

    workers = attributes(Path(os.environ["CONDA_PREFIX"], "bin/python"))
    table = (Path(__file__).parents[3] / "src/engine/tensorflow/newer_attributes.h").read_text()
    missing = [
        (op, name)
        for op, names in attributes(sys.executable).items()
        for name in names - workers.get(op, names)
        if "TPU" not in op and not op.startswith("XlaSparse") and f'"{op}", "{name}"' not in table
    ]
    assert not missing
