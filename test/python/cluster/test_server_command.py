"""`feedline server`: one spec starts every role."""

import json
import subprocess
from contextlib import ExitStack
from types import SimpleNamespace

import feedline
import psutil
import pytest
import tensorflow as tf
from reading import distribute, numbers

from harness.cluster import Server
from harness.hosts import network, why_no_hosts
from harness.ports import reserve_port


def addresses(count):
    return [f"localhost:{reserve_port()}" for _ in range(count)]


def as_tf_jobs(cluster):
    return "--tf_jobs=" + ",".join(f"{job}|{';'.join(tasks)}" for job, tasks in cluster.items())


def listeners(server):
    sockets = server.stats.net_connections()
    return {s.laddr.ip.removeprefix("::ffff:") for s in sockets if s.status == psutil.CONN_LISTEN}


def test_one_spec_in_three_forms_starts_a_whole_cluster(tmp_path):
    cluster = {job: addresses(n) for job, n in [("dispatcher", 1), ("data_worker", 2), ("ps", 2)]}
    file = tmp_path / "from windows.json"
    file.write_text(json.dumps(cluster, indent="\t"), encoding="utf-8-sig", newline="\r\n")
    tf_config = json.dumps({"cluster": cluster, "task": {"type": "ps", "index": 1}})
    server = ["feedline", "server"]
    commands = [
        [*server, as_tf_jobs(cluster), "--tf_job=data_worker", "--tf_task=1"],
        [*server, as_tf_jobs(cluster), "--tf_job=dispatcher"],
        [*server, f"--cluster_file={file}", "--tf_job=Data_Worker", "--num_cpus=1"],
        [*server, f"--cluster_file={file}", "--tf_job=ps", "--tf_task=0"],
        ["env", f"TF_CONFIG={tf_config}", *server, "--num_cpus=3"],
    ]
    with ExitStack() as stack:
        tasks = [stack.enter_context(Server(command)) for command in commands]
        for task in tasks:
            assert listeners(task.wait_until_ready()) == {"127.0.0.1"}
            assert f"Peers in job ps: {', '.join(cluster['ps'])}" in task.log()
        assert f"localhost:{tasks[4].port}" == cluster["ps"][1]
        service = SimpleNamespace(service=f"grpc://{cluster['dispatcher'][0]}")
        sizes = {job: len(members) for job, members in cluster.items()}
        assert feedline.cluster_spec(service.service, sizes).jobs == cluster

        with tf.Graph().as_default(), tf.compat.v1.Session(f"grpc://{cluster['ps'][0]}") as session:
            assert sorted(device.name for device in session.list_devices()) == [
                "/job:ps/replica:0/task:0/device:CPU:0",
                *(f"/job:ps/replica:0/task:1/device:CPU:{n}" for n in range(3)),
            ]
            # Above gRPC's default limit on a message.
            ones = tf.compat.v1.placeholder(tf.int32)
            with tf.device("/job:ps/task:1/cpu:2"):
                total = tf.Variable(7, name="total")
                add = total.assign_add(tf.reduce_sum(ones))
            session.run(total.initializer)
            assert session.run(add, {ones: [1] * 2_000_000}) == 2_000_007

        policy = tf.data.experimental.service.ShardingPolicy.DATA
        # With the second worker stopped, what arrives is the first one's shard.
        tasks[0].stats.suspend()
        reader = iter(distribute(tf.data.Dataset.range(6), service, policy))
        assert [int(next(reader)) for _ in range(3)] == [0, 2, 4]
        tasks[0].stats.resume()
        assert numbers(reader) == [1, 3, 5]

        for task in tasks:
            task.process.terminate()
            assert task.process.wait() == 0
            assert task.process.stdout.read() == ""


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        (["--tf_job=ps"], "--tf_jobs, --cluster_file or TF_CONFIG"),
        (["--tf_jobs=ps|localhost:1"], "--tf_job."),
        (["--tf_jobs=ps|localhost:1,localhost:2", "--tf_job=ps"], "Entry 2 is 'localhost:2'"),
        (["--tf_jobs=ps|localhost:1", "--tf_job=chief"], "no job 'chief'"),
        (["--tf_jobs=ps|localhost:1", "--tf_job=ps", "--tf_task=1"], "no task 1"),
        (["--tf_jobs=ps|localhost:1", "--tf_job=ps", "--port=1"], "--port"),
        (["--tf_jobs=ps|localhost:1", "--tf_job=ps", "--token_file=t"], "neither TLS nor a token"),
        (["--tf_jobs=data_worker|localhost:1", "--tf_job=data_worker"], "needs a dispatcher"),
        (["--tf_jobs=dispatcher|localhost:1", "--tf_job=dispatcher", "--num_gpus=1"], "no GPU"),
        (["--cluster_file=absent.json", "--tf_job=ps"], "'absent.json': It cannot be read"),
    ],
)
def test_fault_gives_one_line_that_points_at_it(arguments, phrase):
    result = subprocess.run(["feedline", "server", *arguments], capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (2, "")
    assert len(result.stderr.splitlines()) == 1
    assert phrase in result.stderr


def test_misspelt_data_worker_is_pointed_out():
    cluster = {"dispatcher": addresses(1), "data_workers": addresses(1)}
    with Server(["feedline", "server", as_tf_jobs(cluster), "--tf_job=dispatcher"]) as task:
        assert "no job 'data_worker'" in task.wait_until_ready().log()


def test_tensorflow_server_says_why_it_cannot_start(one_worker):
    for address, flag, phrase in [
        (one_worker.address, "--num_gpus=0", "address already in use"),
        (*addresses(1), "--num_gpus=99", "num_gpus is 99, but this build of TensorFlow has"),
    ]:
        command = ["feedline", "server", f"--tf_jobs=ps|{address}", "--tf_job=ps", flag]
        result = subprocess.run(command, capture_output=True, text=True)
        assert (result.returncode, result.stdout) == (1, "")
        assert phrase in result.stderr.splitlines()[-1]


@pytest.mark.skipif(bool(why_no_hosts()), reason=why_no_hosts())
def test_tasks_listen_on_their_own_hosts_address():
    with network(2) as (here, there), ExitStack() as stack:
        cluster = {
            "dispatcher": [f"{here.ip}:5050"],
            "data_worker": [f"{there.ip}:5051"],
            "ps": [f"{there.ip}:2222"],
        }
        for host, job in [(here, "dispatcher"), (there, "data_worker"), (there, "ps")]:
            command = [*host.launcher, "feedline", "server", as_tf_jobs(cluster), f"--tf_job={job}"]
            command.append(f"--allow_from={here.ip},{there.ip}")
            assert [stack.enter_context(Server(command)).wait_until_ready().address] == cluster[job]
        command = [*there.launcher, "feedline", "cluster-spec", f"{here.ip}:5050", "--tf_job=ps"]
        assert json.loads(subprocess.check_output([*command, "--expect=ps=1,data_worker=1"])) == {
            "cluster": {"ps": cluster["ps"]},
            "task": {"type": "ps", "index": 0},
        }
