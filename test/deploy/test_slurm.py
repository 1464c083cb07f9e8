"""The sbatch recipe on a real Slurm, whose two nodes are network namespaces."""

import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import psutil
import pytest

from harness.hosts import network

RECIPE = Path(__file__).parents[2] / "deploy/slurm"


class Slurm:
    def __init__(self, daemons, hosts):
        # munged wants its socket where every user can reach it.
        folder = Path(daemons.enter_context(tempfile.TemporaryDirectory()))
        folder.chmod(0o755)
        self.wait_until = daemons.wait_until
        self._launcher = hosts[0].launcher
        self._environment = os.environ | {"SLURM_CONF": str(folder / "slurm.conf")}
        nodes = {f"node{n}": host for n, host in enumerate(hosts)}
        settings = [
            "ClusterName=test",
            f"SlurmctldHost={socket.gethostname().partition('.')[0]}({hosts[0].ip})",
            f"AuthInfo=socket={folder}/munge",
            f"StateSaveLocation={folder}/state",
            f"SlurmctldPidFile={folder}/slurmctld.pid",
            f"SlurmdPidFile={folder}/%n.pid",
            f"SlurmdSpoolDir={folder}/%n",
            "SlurmdParameters=config_overrides",
            "ProctrackType=proctrack/linuxproc",
            "SelectType=select/cons_tres",
            "SelectTypeParameters=CR_CPU",
            "SchedulerParameters=batch_sched_delay=0",
            "MailProg=/bin/true",
            "MpiDefault=none",
            *(f"NodeName={name} NodeAddr={host.ip} CPUs=2" for name, host in nodes.items()),
            "PartitionName=all Nodes=ALL Default=YES",
        ]
        (folder / "slurm.conf").write_text("\n".join(settings) + "\n")
        # No cgroup is used, and a namespace shows none from which slurmd could tell the version.
        (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        (folder / "key").touch(0o600)
        (folder / "key").write_bytes(os.urandom(64))
        files = {"key-file": "key", "socket": "munge", "pid-file": "pid", "seed-file": "seed"}
        flags = [f"--{flag}={folder / name}" for flag, name in files.items()]
        daemons.start("munged", *self._launcher, "munged", "--foreground", *flags)
        self.wait_until((folder / "munge").exists)
        daemons.start("slurmctld", *self._launcher, "slurmctld", "-D", env=self._environment)
        for name, host in nodes.items():
            daemons.start(name, *host.launcher, "slurmd", "-D", "-N", name, env=self._environment)
        self.wait_until(lambda: self.run("sinfo", "-hNo%t").split() == ["idle"] * len(nodes))

    def run(self, *command, cwd=None, **variables):
        command = [*self._launcher, *map(str, command)]
        return subprocess.check_output(
            command, cwd=cwd, env=self._environment | variables, text=True
        )

    def submit(self, folder, options, *command, **variables):
        sbatch = ["sbatch", "--parsable", "--output=output", *options]
        script = RECIPE / "with-feedline.sbatch"
        return self.run(*sbatch, script, *command, cwd=folder, **variables).strip()

    def finish(self, job, folder):
        """Checks that nothing of the job is left. Returns its state, exit status and output."""
        self.wait_until(lambda: not self.run("squeue", "--noheader"))
        assert [path.name for path in folder.iterdir()] == ["output"]
        assert not [p for p in psutil.process_iter(["cwd"]) if p.info["cwd"] == str(folder)]
        state, status = self.run("squeue", "-h", "-tall", f"-j{job}", "-OState,exit_code").split()
        return state, int(status) >> 8, (folder / "output").read_text()


@pytest.fixture(scope="module")
def slurm(daemons):
    for program in ("munged", "slurmctld", "slurmd", "sbatch"):
        assert shutil.which(program), "Install munge, slurmctld, slurmd and slurm-client."
    with network(2) as hosts:
        cluster = Slurm(daemons, hosts)
        yield cluster
        cluster.run("scancel", "--partition=all")
        cluster.wait_until(lambda: not cluster.run("squeue", "--noheader"))


@pytest.fixture
def folder(tmp_path):
    path = tmp_path / "a user's folder"
    path.mkdir()
    return path


@pytest.mark.parametrize("nodes", [1, 2])
def test_trains_beside_the_service_and_ends_with_it(slurm, folder, nodes):
    job = slurm.submit(folder, [f"--nodes={nodes}", "--ntasks=2"], "python", RECIPE / "train.py")
    state, _, output = slurm.finish(job, folder)
    assert state == "COMPLETED", output
    for index in range(2):
        assert f"Trainer {index} of 2 found the slope 3.000" in output
    assert output.count("listening on 10.") == nodes
    assert "srun: error" not in output
    assert "aborted" not in output


def test_tensorflows_own_client_reads_without_the_token(slurm, folder):
    script = """if True:
        import os, tensorflow as tf
        service = os.environ["FEEDLINE_SERVICE"]
        remote = tf.data.experimental.service.distribute("distributed_epoch", service)
        print("Sum:", sum(tf.data.Dataset.range(10).apply(remote).as_numpy_iterator()))
    """
    job = slurm.submit(folder, ["--nodes=2"], "python", "-c", script, FEEDLINE_NO_TOKEN="1")
    assert "Sum: 45" in slurm.finish(job, folder)[2]


def test_service_is_guarded_and_the_trainings_status_is_the_jobs(slurm, folder):
    script = """
        ask="feedline cluster-spec $FEEDLINE_SERVICE --timeout=0"
        $ask || exit 1
        pem=$FEEDLINE_CREDENTIALS/cert.pem
        unset FEEDLINE_CREDENTIALS
        $ask --token_file="$FEEDLINE_TOKEN_FILE" && exit 2
        $ask --tls_ca="$pem" --tls_server_name=feedline || exit 7
    """
    state, status, output = slurm.finish(slurm.submit(folder, [], "sh", "-c", script), folder)
    assert (state, status) == ("FAILED", 7), output
    assert "may require TLS" in output
    assert "requires a token" in output


def test_killed_dispatcher_returns_with_its_journal(slurm, folder):
    script = """if True:
        import os, feedline, psutil
        service = feedline.wait_for_dispatcher(os.environ["FEEDLINE_ADDRESS_FILE"])
        feedline.register_task(service, "ps", 0, "remembered:1")
        own = "--address_file=" + os.environ["FEEDLINE_ADDRESS_FILE"]
        [dispatcher] = [p for p in psutil.process_iter(["cmdline"]) if own in p.info["cmdline"]]
        dispatcher.kill()
        dispatcher.wait()
        print(feedline.cluster_spec(service, {"ps": 1}, timeout=60).jobs)
    """
    state, _, output = slurm.finish(slurm.submit(folder, [], "python", "-c", script), folder)
    assert state == "COMPLETED", output
    assert "remembered:1" in output


@pytest.mark.parametrize("variable", ["FEEDLINE_DISPATCHER_FLAGS", "FEEDLINE_WORKER_FLAGS"])
def test_job_fails_when_the_service_does(slurm, folder, variable):
    job = slurm.submit(folder, [], "sleep", "1000", **{variable: "--loops=1 --loops=many"})
    state, _, output = slurm.finish(job, folder)
    assert state == "FAILED"
    assert "--loops is 'many'" in output


def test_cancelling_leaves_nothing(slurm, folder):
    job = slurm.submit(folder, ["--nodes=2"], "sleep", "1000")
    output = folder / "output"
    slurm.wait_until(lambda: output.exists() and output.read_text().count("listening on") == 3)
    slurm.run("scancel", job)
    assert slurm.finish(job, folder)[0] == "CANCELLED"
