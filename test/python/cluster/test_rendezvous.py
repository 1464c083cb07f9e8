"""Tasks that find the dispatcher and each other, from a shell and from Python."""

import json
import subprocess
import sys
from contextlib import ExitStack

import feedline
import pytest
from reading import wait_until

from harness.cluster import Cluster, Server
from harness.hosts import network, why_no_hosts
from harness.ports import reserve_port


def shell(*arguments, launcher=()):
    command = [*launcher, "feedline", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()


def test_two_process_training_from_the_rendezvous_alone(tmp_path, pytestconfig):
    file = tmp_path / "address"
    task = ["env", f"FEEDLINE_ADDRESS_FILE={file}", "SLURM_NTASKS=2"]
    train = [sys.executable, pytestconfig.rootpath / "deploy/slurm/train.py"]
    commands = [
        [*task, "SLURM_PROCID=1", *train],
        [*task, "SLURM_PROCID=0", *train],
        ["feedline", "worker", f"--dispatcher_address_file={file}"],
        ["feedline", "dispatcher", f"--address_file={file}"],
    ]
    with ExitStack() as stack:
        second, first, *_ = [stack.enter_context(Server(command)) for command in commands]
        # One that fails would leave the other waiting.
        wait_until(lambda: first.process.poll() is not None or second.process.poll() is not None)
        assert not first.process.poll(), first.log()
        assert not second.process.poll(), second.log()
        for index, trainer in enumerate([first, second]):
            expected = f"Trainer {index} of 2 found the slope 3.000\n"
            assert trainer.process.stdout.read() == expected, trainer.log()


def test_shell_and_python_see_one_cluster_through_a_killed_dispatcher(tmp_path):
    with Cluster(work_dir=str(tmp_path), fault_tolerant_mode=True) as cluster:
        at = cluster.address
        with Server(["feedline", "cluster-spec", at, "--expect= Worker:2, ps=1"]) as waiting:
            chosen = shell("register", cluster.service, "--tf_job=worker", "--tf_task=1")
            assert feedline.register_task(at, "worker", 0, "old:1") == "old:1"
            assert feedline.register_task(at, "worker", 0, "new:1") == "new:1"
            feedline.register_task(at, "data_worker", 0, "data:1")
            cluster.restart_dispatcher()
            shell("register", at, "--tf_job=ps", "--tf_task=0", "--address=ps:1")
            jobs = {"ps": ["ps:1"], "worker": ["new:1", chosen]}
            assert json.loads(waiting.process.stdout.read()) == jobs

        spec = feedline.cluster_spec(cluster.service, min_generation=1)
        assert spec == feedline.ClusterSpec(jobs | {"data_worker": ["data:1"]}, generation=1)
        shown = json.loads(shell("cluster-spec", at, "--show_generation"))
        assert shown == {"cluster": spec.jobs, "generation": 1}
        tf_config = shell("cluster-spec", at, "--tf_job=worker", "--tf_task=1")
        assert tf_config == spec.tf_config("worker", 1)
        assert json.loads(tf_config) == {"cluster": jobs, "task": {"type": "worker", "index": 1}}


def test_a_wait_that_fails_says_what_for(tmp_path):
    with Cluster() as cluster:
        with pytest.raises(feedline.Error, match="chief 0, worker 0 to 3") as error:
            feedline.cluster_spec(cluster.service, {"worker": 4, "chief": 1}, timeout=0.05)
        assert error.value.code == "DEADLINE_EXCEEDED"
        with pytest.raises(subprocess.CalledProcessError) as failure:
            shell("cluster-spec", cluster.address, "--expect=ps=1", "--timeout=50ms")
        assert "after 50ms of waiting for ps 0" in failure.value.stderr
        with pytest.raises(ValueError, match="ps 0 is 'nowhere'"):
            feedline.register_task(cluster.service, "ps", 0, "nowhere")

        # Status 0 would let a script go on with an empty TF_CONFIG.
        with Server(["feedline", "cluster-spec", cluster.address, "--expect=ps=1"]) as waiting:
            wait_until(waiting.stats.net_connections)
            waiting.process.terminate()
            assert waiting.process.wait() == 1
    with pytest.raises(feedline.Error, match="No such file"):
        feedline.wait_for_dispatcher(tmp_path / "absent", timeout=0)


def test_rendezvous_needs_the_token(tmp_path):
    token, file = tmp_path / "token", tmp_path / "address"
    token.write_text("secret")
    with Cluster(token_file=str(token), address_file=str(file)) as cluster:
        with pytest.raises(feedline.Error, match="requires a token"):
            feedline.register_task(cluster.service, "ps", 0, "a:1")
        security = feedline.Security(token_file=token)
        service = feedline.wait_for_dispatcher(file, security=security)
        feedline.register_task(service, "ps", 0, "b:1", security=security)
        assert shell("cluster-spec", service, f"--token_file={token}") == '{"ps":["b:1"]}'


def test_port_range_skips_a_taken_port(tmp_path):
    port, file = reserve_port(), tmp_path / "address"
    with (
        feedline.DispatchServer(port_range=(port, 65535), address_file=file) as first,
        Cluster(port_range=f"{port} - 65535") as second,
    ):
        assert first.target == f"grpc://localhost:{port}"
        assert file.read_text() == f"127.0.0.1:{port}\n"
        assert second.dispatcher.port > port


@pytest.mark.skipif(bool(why_no_hosts()), reason=why_no_hosts())
def test_default_addresses_work_between_hosts(tmp_path):
    file = tmp_path / "address"
    with (
        network(2) as (here, there),
        Cluster(launcher=here.launcher, host="0.0.0.0", address_file=str(file)) as cluster,
    ):
        assert file.read_text() == f"{here.ip}:{cluster.dispatcher.port}\n"
        for index, host in enumerate([here, there]):
            flags = [f"--dispatcher_address_file={file}", "--tf_job=ps", f"--tf_task={index}"]
            assert shell("register", *flags, launcher=host.launcher).startswith(f"{host.ip}:")
