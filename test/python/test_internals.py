"""Each test states an assumption about TensorFlow or PyTorch that their docs do not promise."""

import feedline
import pytest
import tensorflow as tf
from feedline import _errors, _tf_internals
from reading import run_script, wait_until

from harness.cluster import Cluster

Dataset = tf.data.Dataset
ELEMENT = {
    "dense": tf.constant([1.0, 2.0]),
    "ragged": tf.ragged.constant([[1], [2, 3]]),
    "sparse": tf.sparse.from_dense([0, 4]),
}
SPEC = Dataset.from_tensors(ELEMENT).element_spec


class TestTensorFlowPackage:
    def test_a_spec_survives_its_encoding(self):
        encoded = _tf_internals.encode_structure(SPEC).SerializeToString()
        parsed = _tf_internals.StructuredValue.FromString(encoded)
        assert parsed.dict_value.fields["dense"].tensor_spec_value.shape.dim[0].size == 2
        assert _tf_internals.decode_structure(parsed) == SPEC
        with pytest.raises(_tf_internals.NotEncodableError):
            _tf_internals.encode_structure(object())

    def test_a_ragged_or_sparse_tensor_is_one_variant(self):
        flat = _tf_internals.flat_tensor_specs(SPEC)
        assert [spec.dtype for spec in flat] == [tf.float32, tf.variant, tf.variant]
        parts = tf.raw_ops.UncompressElement(
            compressed=_tf_internals.compress(ELEMENT),
            output_types=[spec.dtype for spec in flat],
            output_shapes=[spec.shape for spec in flat],
        )
        assert parts[0].numpy().tolist() == [1.0, 2.0]

    def test_an_optional_tells_what_it_holds(self):
        assert _tf_internals.spec_inside(tf.OptionalSpec(SPEC)) == SPEC

    def test_debug_mode_turns_autotuning_off(self):
        script = """
            import tensorflow as tf
            from feedline._tf_internals import with_debug_options

            for _ in range(2):
                print(with_debug_options(tf.data.Dataset.range(1)).options().autotune.enabled)
                tf.data.experimental.enable_debug_mode()
        """
        assert run_script(script).split() == ["None", "False"]

    def test_only_feedlines_errors_keep_their_code_through_an_op(self):
        def read_raising(error):
            def generate():
                raise error
                yield

            list(Dataset.from_generator(generate, output_signature=tf.TensorSpec([])))

        _tf_internals.keep_error_codes()
        with pytest.raises(tf.errors.DataLossError) as ours:
            read_raising(feedline.Error("damaged", "DATA_LOSS"))
        assert _errors.CODES[ours.value.error_code] == "DATA_LOSS"
        with pytest.raises(tf.errors.UnknownError) as theirs:
            read_raising(KeyError("other"))
        assert type(theirs.value) is tf.errors.UnknownError

    def test_a_multi_worker_strategy_is_stopped_before_it_shards(self):
        script = """
            import tensorflow as tf
            from feedline import Error, _tf_internals

            strategy = tf.distribute.MultiWorkerMirroredStrategy()
            source = tf.data.Dataset.range(8)
            _tf_internals.forbid_autosharding(source, shared=False)
            later = tf.data.Dataset.zip((tf.data.Dataset.range(8), source)).batch(2)
            print(len(list(strategy.experimental_distribute_dataset(later))))
            strategy.extended._num_workers += 1
            try:
                strategy.experimental_distribute_dataset(later)
            except Error as error:
                print(error.code)
        """
        assert run_script(script).split() == ["4", "INVALID_ARGUMENT"]


class TestTensorFlowEngine:
    """test_pipelines.py checks the op threads, and test_profile_command.py the recorder."""

    def test_a_pipeline_that_yields_no_more_is_cancelled(self):
        def is_busy():
            return worker.stats.cpu_percent(interval=0.2) > 10

        spinning = Dataset.range(1 << 60).filter(lambda n: n < 1)
        with Cluster() as cluster:
            worker = cluster.add_worker(heartbeat_interval_ms=50)
            dataset_id = feedline.register_dataset(cluster.service, spinning)
            with feedline.read(cluster.service, dataset_id, "parallel_epochs") as reader:
                assert next(reader) == 0
                wait_until(is_busy)
            wait_until(lambda: not is_busy())
            assert worker.process.poll() is None

    def test_a_queued_slice_does_not_keep_its_parent_alive(self):
        parent_bytes = 8 << 20
        slices = Dataset.range(1 << 40).map(lambda n: tf.fill([parent_bytes // 8], n)[:16])
        with Cluster() as cluster:
            worker = cluster.add_worker()
            cached = tf.data.experimental.service.CrossTrainerCache("only")
            served = feedline.distribute(
                "parallel_epochs", cluster.service, "job", cross_trainer_cache=cached
            )
            rows = iter(slices.repeat().apply(served))
            next(rows)
            before = worker.stats.memory_info().rss
            assert [int(next(rows)[0]) for _ in range(100)] == list(range(1, 101))
            assert worker.stats.memory_info().rss - before < 30 * parent_bytes


class TestPyTorch:
    """test/python/loader checks the worker's info and the table of collations."""

    def test_shared_storage_starts_no_thread_and_is_shared_with_a_child(self):
        script = """
            import os, torch
            from feedline._torch_internals import shared_storage

            threads = len(os.listdir("/proc/self/task"))
            memory = shared_storage(1 << 20)
            print(memory.is_shared(), len(os.listdir("/proc/self/task")) - threads)
            if os.fork() == 0:
                memory[0] = 7
                os._exit(0)
            os.wait()
            print(memory[0])
        """
        assert run_script(script).split() == ["True", "0", "7"]

    def test_the_default_store_is_that_of_the_process_group(self):
        script = """
            import os, torch.distributed as distributed
            from feedline._torch_internals import default_store

            os.environ["GLOO_SOCKET_IFNAME"] = "lo"
            given = distributed.HashStore()
            distributed.init_process_group("gloo", store=given, rank=0, world_size=1)
            keys = given.num_keys()
            for name in ("first", "second"):
                print(default_store().compare_set("key", "", name).decode())
            print(given.num_keys() - keys)
        """
        assert run_script(script).split()[-3:] == ["first", "first", "1"]
