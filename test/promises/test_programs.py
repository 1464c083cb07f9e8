"""The release's Python and command lines, against today's build."""

import json
import re
import shutil

import pytest

from promises.release import ADMIT_BY_ADDRESS, ADMIT_BY_CREDENTIALS, localize, runs

IMPORTS = "import os, feedline, tensorflow as tf"
ON_THIS_HOST = {"HOST:": "localhost:"}
TRAINER_THAT_PRINTS_ITS_CONFIG = """
import os, pathlib
pathlib.Path(f"config-{os.getpid()}").write_text(os.environ["TF_CONFIG"])
"""


def workers(machine, arguments="localhost:5050"):
    status = json.loads(machine.shell(f"feedline status {arguments} --json"))
    return sorted(worker["address"] for worker in status["workers"])


def side_of(diff, sign):
    return "\n".join(line[1:] for line in diff.splitlines() if line[0] in f" {sign}")


def check_trainers(machine, scripts):
    """Runs the scripts side by side. Each one's train.py must get the cluster, and its own task."""
    machine.write("train.py", TRAINER_THAT_PRINTS_ITS_CONFIG)
    machine.shell("\n".join(f"(\n{script}\n) &" for script in scripts))
    configs = [json.loads(file.read_text()) for file in machine.folder.glob("config-*")]
    cluster = configs[0]["cluster"]
    assert [config["cluster"] for config in configs] == [cluster] * len(scripts)
    addresses = {cluster[config["task"]["type"]][config["task"]["index"]] for config in configs}
    assert len(addresses) == len(scripts)
    return {job: len(tasks) for job, tasks in cluster.items()}


@runs("README-2", "README-3", "README-4", "clients-1", "clients-3", "clients-4", "clients-5")
def test_readers(machine, blocks):
    switch, up, first, distribute, numpy_loop, torch_loop, in_process = blocks
    assert machine.shell(up) == "listening on 127.0.0.1:5050\n"
    show = "print(sorted(map(int, dataset))); dataset = tf.data.Dataset.range(10)"
    output = machine.python(
        first,
        "print(sorted(map(int, arrays)), sorted(map(int, for_data_loader)), sep='\\n')",
        "dataset = tf.data.Dataset.range(10)",
        *(side_of(switch, "-"), show),
        *(side_of(switch, "+"), show),
        *(distribute, show),
        in_process,
        "dataset = dataset.apply(feedline.distribute('distributed_epoch', dispatcher.target))",
        show,
        """
        import contextlib, types
        from torch.utils.data import DataLoader
        digits = tf.data.Dataset.range(10).map(lambda n: (tf.fill([64], n), n)).batch(4)
        feedline.register_dataset(service, digits, dataset_id="digits-train")
        weights, step = [], lambda weights, pixels, labels: weights + labels.tolist()
        model, seen = types.SimpleNamespace(join=contextlib.nullcontext), [[] for _ in range(10)]
        """,
        *(numpy_loop, "print(sorted(weights))"),
        localize(torch_loop, {"...": "seen[epoch] += labels.tolist()"}),
        "print(*map(sorted, seen), sep='\\n')",
    )
    # Eight passes, and then PyTorch's ten.
    assert output.splitlines() == [str(list(range(10)))] * 18


@runs("README-5")
@pytest.mark.parametrize(
    "step", [ADMIT_BY_ADDRESS, ADMIT_BY_CREDENTIALS], ids=["address", "credentials"]
)
def test_cluster(machine, blocks, step):
    [cluster] = blocks
    brief = {"--readers=100": "--readers=100 --warmup=0 --duration=0.3s --json"}
    output = machine.shell(step.apply(localize(cluster, ON_THIS_HOST | brief)))
    result = json.loads(output[output.index("{") :])
    assert (result["workers"], result["readers"], result["ended_early"]) == (1, 100, None)
    assert result["elements"] > 0
    assert (machine.folder / "state/dispatcher.db").exists()


@runs("README-5", "deployment-2")
def test_without_its_upgrade_step_a_dispatcher_says_what_to_do(machine, blocks):
    for block in blocks:
        with pytest.raises(AssertionError, match="allow_from"):
            machine.shell(block)


@runs("command-line-1")
@pytest.mark.parametrize(("lines", "count"), [((0, 1, 3), 1), ((2, 3), 2)], ids=["apart", "up"])
def test_either_way_to_start_servers(machine, blocks, lines, count):
    [commands] = blocks
    output = machine.shell("\n".join(commands.splitlines()[line] for line in lines))
    assert "Feedline dispatcher at 127.0.0.1:5050" in output
    assert len(workers(machine)) == count


@runs("deployment-1")
def test_one_command_for_every_task(machine, blocks):
    [tasks] = blocks
    ports = re.findall(r"listening on \S+:(\d+)", machine.shell(tasks))
    assert sorted(ports) == ["2222", "5050", "5051", "5052"]
    assert workers(machine) == ["localhost:5051", "localhost:5052"]
    expect = "--expect=data_worker=2,ps=1"
    assert json.loads(machine.shell(f"feedline cluster-spec localhost:5050 {expect}")) == {
        "data_worker": ["localhost:5051", "localhost:5052"],
        "ps": ["localhost:2222"],
    }


@runs("deployment-2", "deployment-4")
def test_address_file_and_rendezvous_from_python(machine, blocks):
    servers, rendezvous = blocks
    (machine.folder / "shared").mkdir()
    machine.shell(ADMIT_BY_ADDRESS.apply(servers))
    assert len(workers(machine, "$(<shared/address)")) == 1
    program = [
        IMPORTS,
        "index = int(os.environ['INDEX'])",
        rendezvous,
        "total = strategy.reduce('SUM', strategy.run(lambda: tf.constant(index + 1.0)), None)",
        "print(sorted(cluster.jobs), cluster.generation, float(total))",
    ]
    machine.write("train.py", "\n".join(program))
    output = machine.shell("for i in 0 1; do INDEX=$i python train.py & done")
    assert output.splitlines() == ["['worker'] 0 3.0"] * 2


@runs("deployment-3")
def test_rendezvous_from_a_shell(machine, blocks):
    [task] = blocks
    machine.shell("feedline dispatcher --port=5050")
    scripts = [f"i={i}\n{localize(task, ON_THIS_HOST)}" for i in range(2)]
    assert check_trainers(machine, scripts) == {"worker": 2}


@runs("deployment-7")
def test_containers_of_yarn(machine, blocks):
    worker, task = blocks[0].split("\n\n")
    # The text before the block gives this.
    dispatcher = "feedline dispatcher --host=0.0.0.0 --address_file=address"
    machine.shell(ADMIT_BY_ADDRESS.apply(dispatcher))
    address = "DISPATCHER=$(<address)"
    machine.shell(f"{address}\n{worker}")
    assert len(workers(machine, "$(<address)")) == 1
    tasks = [("ps", 0), *(("worker", index) for index in range(4))]
    scripts = [f"{address} JOB={job} INDEX={index}\n{task}" for job, index in tasks]
    assert check_trainers(machine, scripts) == {"ps": 1, "worker": 4}


@runs("operations-1", "operations-3", "operations-5")
def test_status_and_profile(machine, blocks):
    status, verdicts, profile = blocks
    machine.shell("feedline dispatcher --port=5050")
    # A profile fails if nothing happens at the dispatcher meanwhile.
    worker = "--dispatcher_address=localhost:5050 --port=5051 --heartbeat_interval_ms=100"
    machine.shell(f"feedline worker {worker}")
    # It lasts as long as the machine. Several of Feedline's readers share a named job.
    load = "--engine=synthetic --production_time=10ms --transport=stream --readers=2 --duration=10m"
    machine.run("sh", "-c", f"feedline bench localhost:5050 {load} &")
    machine.shell("until feedline status localhost:5050 | grep -c verdict; do sleep 0.05; done")

    [name] = re.findall(r"^Job '(.+?)'", machine.shell(status), re.MULTILINE)
    stand_ins = {"WORKER:PORT": "localhost:5051", "DISPATCHER:PORT": "localhost:5050"}
    machine.shell(localize(profile, stand_ins))
    assert len(list(machine.folder.glob("feedline-profile/plugins/profile/*/*.xplane.pb"))) == 2
    if not shutil.which("jq"):
        pytest.skip("the last block needs jq")
    assert re.fullmatch(rf"{re.escape(name)}\t[A-Z_]+\n", machine.shell(verdicts))


@runs("reliability-1")
def test_journal_and_drain(machine, blocks):
    [servers] = blocks
    machine.shell(localize(servers, {"/var/lib/feedline": "state"}))
    assert len(workers(machine)) == 1
    assert (machine.folder / "state/dispatcher.db").exists()


@runs("security-1", "security-2")
def test_tls_and_a_token(machine, blocks):
    servers, trainer = (localize(block, ON_THIS_HOST) for block in blocks)
    machine.shell(servers)
    output = machine.python(
        IMPORTS, "dataset = tf.data.Dataset.range(5)", trainer, "print(sorted(map(int, dataset)))"
    )
    assert output == "[0, 1, 2, 3, 4]\n"
    with pytest.raises(AssertionError, match="token"):
        workers(machine, "localhost:5050 --tls_ca=cert.pem --tls_server_name=feedline")


@runs("snapshots-1", "snapshots-2", "snapshots-3")
def test_saving_and_handing_the_snapshot_to_tensorflow(machine, blocks):
    servers, save, journal = blocks
    data = {"/data": str(machine.folder)}
    (machine.folder / "snapshots").mkdir()
    machine.shell(localize(servers, data))
    output = machine.python(
        IMPORTS,
        "dataset = tf.data.Dataset.range(5)",
        localize(save, data),
        "print(sorted(map(int, saved)))",
        "path, work_dir = 'snapshots/train', 'theirs'",
        journal,
        """
        service = tf.data.experimental.service
        config = service.DispatcherConfig(work_dir=work_dir, fault_tolerant_mode=True)
        dispatcher = service.DispatchServer(config)
        # This raises an error for a path that the dispatcher does not know.
        print(dispatcher._snapshot_streams(path))
        """,
    )
    assert output.splitlines() == ["[0, 1, 2, 3, 4]", "[]"]
