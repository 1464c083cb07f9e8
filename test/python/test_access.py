"""With no flag, nobody but the owner gets in; and each way to admit others admits only them."""

import os
import resource
import socket
import ssl
import stat
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import feedline
import grpc
import pytest
import tensorflow as tf
from reading import DYNAMIC, numbers, run_script, wait_until
from watching import get

from harness.cluster import Cluster, Server
from harness.hosts import network, why_no_hosts
from harness.ports import reserve_port

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can play another user")
needs_hosts = pytest.mark.skipif(bool(why_no_hosts()), reason=why_no_hosts())
REGISTER = "/tensorflow.data.DispatcherService/GetOrRegisterDataset"

# Prints how each address or URL answers a user.
KNOCK = """
    import encodings.idna, http.client, os, sys, grpc._channel
    user, *targets = sys.argv[1:]
    os.setuid(int(user))
    for target in targets:
        if target.startswith("http://"):
            connection = http.client.HTTPConnection(target.removeprefix("http://"))
            connection.request("GET", "/status.json")
            print(connection.getresponse().status)
        else:
            options = [("grpc.enable_http_proxy", 0)]
            with grpc.insecure_channel(target, options) as channel:
                call = channel.unary_unary("/tensorflow.data.WorkerService/GetWorkerTasks")
                code = call.future(b"").code().name
                words = {"PERMISSION_DENIED": "out", "OK": "in", "UNIMPLEMENTED": "in"}
                print(words.get(code, code))
"""
OWNER, NOBODY = 0, 65534


def knock(user, *targets, host=None):
    return run_script(KNOCK, user, *targets, launcher=host.launcher if host else ()).split()


def attempt(*arguments, launcher=(), **options):
    command = [*launcher, "feedline", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=60, **options)


@pytest.fixture(scope="module")
def hosts():
    with network(4) as made:
        yield made


@pytest.fixture
def credentials(tmp_path, monkeypatch):
    folder = tmp_path / "it's new" / "credentials"
    script = 'eval "$(feedline credentials "$0")" && printf %s "$FEEDLINE_CREDENTIALS"'
    assert subprocess.check_output(["sh", "-c", script, f"{folder}/"], text=True).startswith(
        str(folder)
    )
    monkeypatch.setenv("FEEDLINE_CREDENTIALS", str(folder))
    return folder


@needs_root
def test_another_user_gets_a_final_error_from_every_kind_of_server():
    trainers = """
        import os, sys, feedline, tensorflow as tf
        own, strange = sys.argv[1:]
        def read(service):
            for module in tf.data.experimental.service, feedline:
                try:
                    remote = module.distribute("parallel_epochs", service)
                    print(len(list(tf.data.Dataset.range(3).apply(remote))))
                except (tf.errors.PermissionDeniedError, feedline.Error) as error:
                    print("only its own (uid 0)" in str(error))
        # The first pass also loads all that the other user could not read.
        read(own)
        os.setuid(65534)
        read(strange)
    """
    with Cluster(http_port=0) as cluster, feedline.DispatchServer() as in_process:
        worker = cluster.add_worker()
        targets = [cluster.address, worker.address, in_process._address]
        targets.append(cluster.dispatcher.http_url())
        assert knock(OWNER, *targets) == ["in", "in", "in", "200"]
        assert knock(NOBODY, *targets) == ["out", "out", "out", "403"]
        assert "Refusing user 65534" in worker.log()
        outcomes = run_script(trainers, cluster.service, in_process.target)
        assert outcomes.split() == ["3", "3", "True", "True"]


def test_page_is_not_served_under_another_sites_name():
    with Cluster(http_port=0) as cluster:
        url = cluster.dispatcher.http_url()
        names = ("localhost:1", socket.gethostname(), "some-site.example")
        assert [get(url, headers={"Host": name})[0] for name in names] == [200, 200, 403]


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        ("dispatcher --host=0.0.0.0", "--allow_from="),
        ("up --host=::", "feedline credentials"),
        ("dispatcher --host=0.0.0.0 --token_file=token", "--plaintext_token"),
        ("dispatcher --allow_from=10.0.0.0/8,10.1", "allow_from has '10.1'"),
        ("server --tf_jobs=ps|localhost:1 --tf_job=ps --host=0.0.0.0", "--allow_from="),
        ("server --tf_jobs=dispatcher|203.0.113.9:1 --tf_job=dispatcher", "not an address of this"),
    ],
)
def test_server_does_not_start_unguarded(tmp_path, arguments, phrase):
    (tmp_path / "token").write_text("sesame")
    result = attempt(*arguments.split(), cwd=tmp_path)
    assert (result.returncode, result.stdout) == (1, "")
    assert phrase in result.stderr


def test_in_process_server_does_not_start_unguarded():
    with pytest.raises(feedline.Error, match="allow_from"):
        feedline.DispatchServer(host="0.0.0.0")
    with pytest.raises(feedline.Error, match=r"allow_from has '10\.1'"):
        feedline.DispatchServer(security=feedline.Security(allow_from="10.0.0.0/8, 10.1"))


@needs_hosts
def test_one_list_on_the_dispatcher_guards_the_cluster(hosts):
    first, second, trainer, outsider = hosts
    allowed = f"{second.ip}, {trainer.ip}/32"
    with ExitStack() as stack:

        def start(host, *arguments):
            server = Server([*host.launcher, "feedline", *arguments])
            return stack.enter_context(server).wait_until_ready()

        listening = ["dispatcher", f"--host={first.ip}", "--port=5050"]
        dispatcher = start(first, *listening, f"--allow_from={allowed}")
        joining = [f"--dispatcher_address={dispatcher.address}", "--heartbeat_interval_ms=50"]
        worker = start(second, "worker", *joining, "--http_port=0")
        spec = f"--tf_jobs=ps|{second.ip}:2222"
        ps = start(second, "server", spec, "--tf_job=ps", f"--allow_from={allowed},{first.ip}")
        targets = [dispatcher.address, worker.address, ps.address, worker.http_url()]
        for member in (first, second, trainer):
            assert knock(OWNER, *targets, host=member) == ["in", "in", "in", "200"]
        assert knock(OWNER, *targets, host=outsider) == ["out", "out", "out", "403"]
        assert f"Refusing a caller at {outsider.ip}" in ps.log()
        # Its machine is listed, but that does not admit the machine's other users.
        assert knock(NOBODY, *targets[1:], host=second) == ["out", "out", "403"]

        dispatcher.process.kill()
        dispatcher.process.wait()
        wait_until(lambda: "Cannot reach" in worker.log())
        start(first, *listening, f"--allow_from={second.ip},{outsider.ip}")
        wait_until(lambda: knock(OWNER, worker.address, host=outsider) == ["in"])
        assert knock(OWNER, worker.address, host=trainer) == ["out"]


@needs_hosts
def test_up_on_every_interface_serves_a_listed_host(hosts):
    here, there = hosts[:2]
    flags = ["--host=0.0.0.0", "--port=5050", f"--allow_from={there.ip}"]
    with Server([*here.launcher, "feedline", "up", *flags]) as up:
        up.wait_until_ready()
        bench = ["bench", f"{here.ip}:5050", "--duration=0.1", "--warmup=0", "--engine=synthetic"]
        assert attempt(*bench, launcher=there.launcher).returncode == 0


@needs_hosts
@pytest.mark.parametrize("transport", ["stream", "unary"])
def test_reader_that_only_the_worker_refuses_gets_a_final_error(hosts, transport):
    here, there = hosts[:2]
    with Cluster(launcher=here.launcher, host=here.ip) as cluster:
        cluster.add_worker(allow_from=here.ip)
        flags = [f"--transport={transport}", "--engine=synthetic"]
        result = attempt("bench", cluster.address, *flags, launcher=there.launcher)
    assert result.returncode == 1
    assert "does not admit this machine" in result.stderr


@needs_hosts
def test_worker_with_no_list_to_take_does_not_serve_the_network(hosts):
    with Cluster(launcher=hosts[0].launcher) as cluster:
        flags = [f"--dispatcher_address={cluster.address}", "--host=0.0.0.0"]
        result = attempt("worker", *flags, launcher=hosts[0].launcher)
    assert (result.returncode, result.stdout) == (1, "")
    assert "The dispatcher has no list" in result.stderr


@needs_hosts
def test_credentials_are_all_that_two_hosts_need(hosts, credentials):
    here, there = hosts[:2]
    with Cluster(launcher=here.launcher, host=here.ip, allow_from=" ") as cluster:
        cluster.add_worker()
        bench = ["bench", cluster.address, "--duration=0.1", "--warmup=0", "--engine=synthetic"]
        assert attempt(*bench, launcher=there.launcher).returncode == 0
        stranger = [*there.launcher, "env", "FEEDLINE_CREDENTIALS="]
        tls = [f"--tls_ca={credentials}/cert.pem", "--tls_server_name=feedline"]
        assert "requires a token" in attempt(*bench, *tls, launcher=stranger).stderr


def test_one_variable_guards_servers_and_admits_every_reader(credentials):
    modes = {stat.S_IMODE(path.stat().st_mode) for path in (credentials, *credentials.iterdir())}
    assert modes == {0o700, 0o600}
    token = (credentials / "token").read_text().strip()
    assert attempt("credentials", credentials).returncode == 0
    assert (credentials / "token").read_text().strip() == token

    with Cluster(http_port=0) as cluster:
        cluster.add_worker()
        remote = feedline.distribute(DYNAMIC, cluster.service)
        assert numbers(tf.data.Dataset.range(5).apply(remote)) == list(range(5))
        dataset_id = feedline.register_dataset(cluster.service, tf.data.Dataset.range(3))
        assert numbers(feedline.read(cluster.service, dataset_id)) == [0, 1, 2]
        assert attempt("health", cluster.address, "--ready").returncode == 0

        url, viewer = cluster.dispatcher.http_url(), credentials / "viewer-token"
        tls = ssl.create_default_context(cafile=credentials / "cert.pem")
        shown = [f"Bearer {viewer.read_text().strip()}", f"Bearer {token}", ""]
        assert [get(url, tls, headers={"Authorization": s})[0] for s in shown] == [200, 200, 401]
        refused = attempt("health", cluster.address, f"--token_file={viewer}")
        assert refused.returncode == 1
        assert "not the server's" in refused.stderr

        # A trainer needs no key.
        (credentials / "key.pem").unlink()
        assert attempt("status", cluster.address).returncode == 0
        assert "key.pem" in attempt("dispatcher").stderr


def test_variable_that_leads_nowhere_starts_no_open_server(tmp_path):
    result = attempt("up", env=os.environ | {"FEEDLINE_CREDENTIALS": str(tmp_path)})
    assert (result.returncode, result.stdout) == (1, "")
    assert "FEEDLINE_CREDENTIALS" in result.stderr
    (tmp_path / "notes").write_text("mine")
    assert "Name a new folder" in attempt("credentials", tmp_path).stderr


def test_calls_without_the_token_are_not_buffered(tmp_path):
    def peak_mib():
        status = Path(f"/proc/{cluster.dispatcher.process.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) / 1024

    (tmp_path / "token").write_text("sesame")
    with Cluster(token_file=str(tmp_path / "token")) as cluster, ExitStack() as stack:
        before, message = peak_mib(), bytes(4 << 20)
        apart = [("grpc.use_local_subchannel_pool", 1)]
        channels = [
            stack.enter_context(grpc.insecure_channel(cluster.address, apart)) for _ in range(16)
        ]
        calls = [channel.unary_unary(REGISTER).future(message) for channel in channels * 8]
        calls.append(channels[0].unary_unary(REGISTER).future(bytes(300 << 20)))
        assert {call.code() for call in calls} == {grpc.StatusCode.UNAUTHENTICATED}
        assert peak_mib() - before < 24


def test_both_ports_outlast_a_lack_of_descriptors():
    with Cluster(http_port=0) as cluster, ExitStack() as stack:
        server, url = cluster.dispatcher, cluster.dispatcher.http_url()
        limits = server.stats.rlimit(resource.RLIMIT_NOFILE)
        server.stats.rlimit(resource.RLIMIT_NOFILE, (1, limits[1]))
        for port in (server.port, int(url.rpartition(":")[2])) * 2:
            stack.enter_context(socket.create_connection(("127.0.0.1", port)))
        wait_until(lambda: "Cannot accept a connection" in server.log())
        server.stats.rlimit(resource.RLIMIT_NOFILE, limits)
        assert get(url + "/healthz")[0] == 200
        assert attempt("health", cluster.address).returncode == 0


def test_http_port_outlasts_any_failed_accept(tmp_path):
    (tmp_path / "fail.c").write_text("""
        #include <errno.h>
        #include <sys/syscall.h>
        #include <unistd.h>
        int accept4(int fd, void* address, void* size, int flags) {
          static _Thread_local int calls;
          static const int errors[] = {ENFILE, ECONNABORTED, ENOBUFS, EPROTO};
          if (calls == 4) return syscall(SYS_accept4, fd, address, size, flags);
          errno = errors[calls++];
          return -1;
        }
    """)
    subprocess.run(["gcc", "-shared", "-fPIC", "fail.c", "-o", "fail.so"], cwd=tmp_path, check=True)
    with Cluster(launcher=["env", f"LD_PRELOAD={tmp_path}/fail.so"], http_port=0) as cluster:
        assert get(cluster.dispatcher.http_url() + "/healthz")[0] == 200
        assert attempt("health", cluster.address).returncode == 0
        assert "Cannot accept a connection" in cluster.dispatcher.log()


# Knows no name until it has been asked for an IPv4 address eight times, and then only loopback.
LATE_RESOLVER = """
import socket
server = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
server.bind(("127.0.0.1", 53))
print("listening on 127.0.0.1:53", flush=True)
lookups = 0
while True:
    query, sender = server.recvfrom(512)
    question = query[12 : query.index(0, 12) + 5]
    is_ipv4 = question[-4:-2] == bytes([0, 1])
    lookups += is_ipv4
    found = is_ipv4 and lookups > 8
    header = query[:2] + bytes([0x81, 0x80, 0, 1, 0, found, 0, 0, 0, 0])
    answer = bytes([0xC0, 12, 0, 1, 0, 1, 0, 0, 0, 0, 0, 4, 127, 0, 0, 1])
    server.sendto(header + question + answer * found, sender)
"""


@needs_hosts
def test_name_that_resolves_late_is_looked_up_again_soon(hosts, tmp_path):
    """Left to itself, gRPC would make its ninth look-up after about 70 s."""
    launcher = hosts[0].launcher
    (tmp_path / "resolv.conf").write_text("nameserver 127.0.0.1\nsearch .\n")
    resolving = ["sh", "-c", 'mount --bind "$0" /etc/resolv.conf && exec "$@"']
    with (
        Server([*launcher, sys.executable, "-c", LATE_RESOLVER]) as resolver,
        Cluster(launcher=launcher) as cluster,
    ):
        resolver.wait_until_ready()
        result = attempt(
            *("cluster-spec", f"late.test:{cluster.dispatcher.port}", "--timeout=45"),
            launcher=[*launcher, "unshare", "--mount", *resolving, tmp_path / "resolv.conf"],
        )
    assert result.returncode == 0, result.stderr
    assert "Still waiting" in result.stderr


def test_worker_and_reader_stay_out_of_a_cluster_that_takes_their_port(tmp_path):
    file, port = tmp_path / "address", reserve_port()
    joining = [f"--dispatcher_address_file={file}", "--heartbeat_interval_ms=20"]
    with Server(["feedline", "worker", *joining]) as worker:
        with Cluster(port=port, address_file=str(file)):
            service = feedline.wait_for_dispatcher(file)
            assert service == f"grpc://127.0.0.1:{port}"
            worker.wait_until_ready()
        with Cluster(port=port) as other:
            feedline.register_dataset(other.service, tf.data.Dataset.range(3), dataset_id="train")
            with pytest.raises(feedline.Error, match="Another cluster"):
                next(iter(feedline.read(service, "train")))
            with pytest.raises(feedline.Error, match="is stale"):
                feedline.wait_for_dispatcher(file, timeout=0)
            wait_until(lambda: "Another cluster" in worker.log())
            assert "0 workers" in attempt("status", other.address).stdout
        with Cluster(port=port, address_file=str(file)) as own:
            wait_until(lambda: "1 worker" in attempt("status", own.address).stdout)
