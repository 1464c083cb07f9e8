"""`feedline.torch.Dataset`, with the real PyTorch, in processes that have no TensorFlow."""

import json
import re

import feedline
import pytest
import tensorflow as tf
from reading import run_script

COUNT = 300


@pytest.fixture
def source(two_workers):
    def make(i):
        return {
            "n": i,
            "half": tf.cast([i], tf.bfloat16),
            "rows": tf.ragged.range([i % 3]),
            "s": "x",
            "wave": tf.complex(tf.constant([1, 2], tf.float64), tf.cast(i, tf.float64)),
        }

    dataset_id = feedline.register_dataset(
        two_workers.service, tf.data.Dataset.range(COUNT).map(make)
    )
    return two_workers.service, dataset_id.numpy().decode()


def test_every_kind_of_loader_gets_each_element_once_in_each_epoch(source):
    script = """
        import copy, json, sys, torch, feedline
        from torch.utils.data import DataLoader

        dataset = feedline.torch.Dataset(*sys.argv[1:])

        def epochs(count, **arguments):
            loader = DataLoader(dataset, None, **arguments)
            for _ in range(count):
                print(json.dumps(sorted(int(element["n"]) for element in loader)))

        epochs(2, num_workers=2, persistent_workers=True)
        element = next(iter(dataset))
        assert element["half"].dtype == torch.bfloat16 and element["s"] == b"x"
        assert element["rows"].tolist() == [list(range(element["n"] % 3))]
        epochs(1)
        # These workers are forked after gRPC has run.
        relayed = next(iter(DataLoader(dataset, None, num_workers=1)))
        assert relayed["wave"].tolist() == [complex(real, relayed["n"]) for real in (1, 2)]
        epochs(2, num_workers=2)
        epochs(1, num_workers=1, multiprocessing_context="spawn")
        original, dataset = dataset, copy.deepcopy(dataset)
        assert len(list(original)) == len(list(dataset)) > 0
        dataset.set_epoch(0)
        epochs(2, num_workers=1)
        named = feedline.torch.Dataset(*sys.argv[1:], job_name="resumed")
        assert len(list(named)) > 0
        named.set_epoch(0)
        assert list(named) == []
    """
    assert [*map(json.loads, run_script(script, *source).splitlines())] == [[*range(COUNT)]] * 8


def test_ranks_and_their_workers_divide_each_epoch(source, tmp_path):
    script = """
        import json, multiprocessing, os, sys, torch, feedline
        from torch.utils.data import DataLoader

        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        service, dataset_id, folder = sys.argv[1:]
        inherited = feedline.torch.Dataset(service, dataset_id)

        def train(rank):
            own = feedline.torch.Dataset(service, dataset_id)
            store = f"file://{folder}/store"
            torch.distributed.init_process_group("gloo", store, rank=rank, world_size=2)
            model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
            epochs = [[], [], [], []]
            for seen, dataset in zip(epochs, [own, inherited] * 2):
                for element in DataLoader(dataset, None, num_workers=2 * rank):
                    model(element["half"].float()).backward()
                    seen.append(int(element["n"]))
            with open(f"{folder}/{rank}", "w") as result:
                json.dump(epochs, result)
            torch.distributed.destroy_process_group()

        for rank in range(2):
            multiprocessing.get_context("fork").Process(target=train, args=[rank]).start()
    """
    run_script(script, *source, tmp_path)
    ranks = [json.loads((tmp_path / rank).read_text()) for rank in "01"]
    for first, second in zip(*ranks, strict=True):
        assert sorted(first + second) == [*range(COUNT)]
        assert len(first) == len(second)


def test_ranks_share_first_come_where_the_servers_are_tensorflows(stock, tmp_path):
    script = """
        import multiprocessing, os, sys, torch, feedline

        os.environ["GLOO_SOCKET_IFNAME"] = "lo"

        def train(rank):
            store = f"file://{sys.argv[3]}/store"
            torch.distributed.init_process_group("gloo", store, rank=rank, world_size=2)
            count = torch.tensor(sum(1 for _ in feedline.torch.Dataset(*sys.argv[1:3])))
            torch.distributed.all_reduce(count)
            print(int(count))
            os._exit(0)

        for rank in range(2):
            multiprocessing.get_context("fork").Process(target=train, args=[rank]).start()
    """
    dataset_id = feedline.register_dataset(stock.service, tf.data.Dataset.range(COUNT))
    output = run_script(script, stock.service, dataset_id.numpy().decode(), tmp_path)
    assert re.findall(str(COUNT), output) == [str(COUNT)] * 2


def test_dataset_resumes_its_pass_and_counts_on(source):
    script = """
        import itertools, json, sys, feedline
        from torch.utils.data import DataLoader

        def new(state=None, **options):
            dataset = feedline.torch.Dataset(*sys.argv[1:], **options)
            if state:
                dataset.load_state_dict(json.loads(json.dumps(state)))
            return dataset

        def numbers(dataset, most=None, **options):
            loader = DataLoader(dataset, None, **options)
            return [int(element["n"]) for element in itertools.islice(loader, most)]

        first = new()
        first.set_epoch(3)
        seen = numbers(first, 100)
        second = new(first.state_dict())
        second.set_epoch(0)
        seen += numbers(second, 100)
        third = new(second.state_dict())
        print(sorted(seen + numbers(third, num_workers=2)) == sorted(numbers(third)))
        print(third.state_dict()["epoch"], len(numbers(new(third.state_dict()))))
        numbers(third, 1, num_workers=1)
        for refused in (third.state_dict, lambda: iter(new(rank=0, world_size=2))):
            try:
                refused()
            except feedline.Error as error:
                print(error.code)
    """
    assert run_script(script, *source).splitlines() == [
        "True",
        f"5 {COUNT}",
        "FAILED_PRECONDITION",
        "INVALID_ARGUMENT",
    ]


def test_restarted_ranks_and_a_launchers_dataset_get_whole_epochs(source, tmp_path):
    """Both attempts have one store, as on several nodes under torchrun."""
    script = """
        import multiprocessing, os, pickle, sys, torch, feedline
        import torch.distributed as dist
        from torch.utils.data import DataLoader

        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        service, dataset_id, folder = sys.argv[1:]
        from_launcher = pickle.dumps(feedline.torch.Dataset(service, dataset_id))
        feedline.torch._made.clear()  # As in a rank that is spawned.

        def train(rank, attempt):
            dist.init_process_group("gloo", f"file://{folder}/{attempt}", rank=rank, world_size=2)
            dist.distributed_c10d._get_default_store = lambda: store
            store = dist.FileStore(f"{folder}/kept", -1)
            own = feedline.torch.Dataset(service, dataset_id)
            for dataset in (pickle.loads(from_launcher), own):
                count = torch.tensor(sum(1 for _ in DataLoader(dataset, None, num_workers=rank)))
                dist.all_reduce(count)
                if rank == 0:
                    print("count", int(count))
            os._exit(0)

        for attempt in range(2):
            fork = multiprocessing.get_context("fork")
            ranks = [fork.Process(target=train, args=[rank, attempt]) for rank in range(2)]
            for step in ("start", "join"):
                for rank in ranks:
                    getattr(rank, step)()
    """
    assert re.findall(r"count (\d+)", run_script(script, *source, tmp_path)) == [str(COUNT)] * 4


def test_length_error_codes_and_epoch_numbers(source, two_workers, tmp_path):
    script = """
        import json, subprocess, sys, feedline
        from torch.utils.data import DataLoader

        service, rows, batches, missing = sys.argv[1:]

        def loader(*arguments, workers=0, **keywords):
            dataset = feedline.torch.Dataset(service, *arguments, **keywords)
            return DataLoader(dataset, None, num_workers=workers)

        def length(*arguments, **keywords):
            try:
                return len(loader(*arguments, **keywords))
            except TypeError:
                return None

        print(length(rows), length(batches), length(rows, job_name="j"), length(rows, "off"))
        assert not feedline._process.has_used_grpc()
        for workers in (1, 0):
            try:
                next(iter(loader(missing, workers=workers)))
            except feedline.Error as error:
                print(error.code, error.final)

        dataset = feedline.torch.Dataset(service, rows)
        for _ in range(2):
            dataset.set_epoch(7)
            assert sum(1 for _ in dataset) == len(dataset)
        dataset.set_epoch(7)
        next(reader := iter(dataset))
        status = json.loads(subprocess.check_output(["feedline", "status", service, "--json"]))
        print(7 in [job["epoch"] for job in status["jobs"]])
    """
    others = [
        tf.data.Dataset.range(COUNT).batch(7),
        tf.data.Dataset.from_tensors(str(tmp_path / "absent")).map(tf.io.read_file),
    ]
    ids = [feedline.register_dataset(two_workers.service, d).numpy().decode() for d in others]
    assert run_script(script, *source, *ids).splitlines() == [
        f"{COUNT} {-(-COUNT // 7)} None None",
        *["NOT_FOUND False"] * 2,
        "True",
    ]
