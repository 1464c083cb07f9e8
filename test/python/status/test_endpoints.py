"""The status command, the HTTP port and the standard services, through operators' own tools."""

import json
import shutil
import socket
import subprocess
import sys
import threading
import urllib.parse
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pytest
import tensorflow as tf
from reading import DYNAMIC, distribute, numbers, wait_until
from watching import await_status, await_verdict, get, status, training

from harness.cluster import DIE_WITH_PARENT, Cluster, Server, command_for
from harness.hosts import network, why_no_hosts
from harness.ports import reserve_port

TESTS = Path(__file__).parents[1]
HOSTILE_NAME = 'a"} 1\nfake_metric{b="\\'
needs_prometheus = pytest.mark.skipif(
    not shutil.which("promtool"), reason="needs Prometheus on PATH"
)


@pytest.fixture(scope="module")
def busy():
    """It has finished an epoch of 100 elements, and a slow trainer is reading another."""
    with Cluster(http_port=0) as cluster:
        cluster.add_worker(http_port=0, heartbeat_interval_ms=200, num_cpus=3, memory_limit="1GiB")
        assert len(numbers(distribute(tf.data.Dataset.range(100), cluster, DYNAMIC))) == 100
        slow = distribute(tf.data.Dataset.range(10**6), cluster, job_name=HOSTILE_NAME)
        with training(slow, step_seconds=0.05):
            await_verdict(cluster.address, "TRAINER_BOUND")
            yield cluster


def test_dispatcher_knows_its_workers_use_and_totals(busy):
    code, text = get(busy.dispatcher.http_url() + "/status.json")
    seen = json.loads(text)
    load = seen["workers"][0]["load"]
    assert (code, seen["totals"]["finished_epochs"]) == (200, 1)
    assert 1 <= seen["totals"]["units"]["dealt"] <= 100
    assert (load["cpu_cores"]["total"], load["cpu_cores"]["reserved"]) == (3, 0.05)
    memory = load["memory_bytes"]
    assert 0 < memory["reserved"] < memory["used"] < memory["total"] == 2**30


@needs_prometheus
def test_promtool_accepts_the_metrics(busy):
    for server in (busy.dispatcher, *busy.workers):
        code, text = get(server.http_url() + "/metrics")
        lint = subprocess.run(
            ["promtool", "check", "metrics"], input=text, capture_output=True, text=True
        )
        assert (code, lint.returncode, lint.stderr) == (200, 0, "")


@needs_prometheus
def test_prometheus_scrapes_both_kinds_of_server(busy, tmp_path):
    targets = [
        server.http_url().removeprefix("http://") for server in (busy.dispatcher, *busy.workers)
    ]
    scrape = {
        "job_name": "feedline",
        "scrape_interval": "1s",
        "static_configs": [{"targets": targets}],
    }
    (tmp_path / "prometheus.yml").write_text(json.dumps({"scrape_configs": [scrape]}))
    address = f"127.0.0.1:{reserve_port()}"
    flags = [
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=data",
        f"--web.listen-address={address}",
    ]

    def query(expression):
        try:
            code, text = get(
                f"http://{address}/api/v1/query?query={urllib.parse.quote(expression)}"
            )
        except OSError:
            return []
        return json.loads(text)["data"]["result"] if code == 200 else []

    def value(expression):
        [series] = query(expression)
        return float(series["value"][1])

    with ExitStack() as stack:
        prometheus = stack.enter_context(
            subprocess.Popen([*DIE_WITH_PARENT, "prometheus", *flags], cwd=tmp_path)
        )
        stack.callback(prometheus.kill)
        wait_until(
            lambda: (
                len(query("up == 1")) == 2
                and query("rate(feedline_worker_sent_elements_total[1m]) > 0")
            )
        )
        assert value('feedline_workers{state="present"}') == 1
        assert 1 <= value("feedline_dealt_units_total") <= 100
        assert value('sum(feedline_rpc_calls_total{method=~".*/GetElement",code="OK"})') > 100
        buckets = 'feedline_rpc_duration_seconds_bucket{method=~".*/GetElement"}'
        assert value(f"histogram_quantile(0.5, {buckets})") > 0
        assert value("min(feedline_loop_lag_seconds_count)") > 0
        assert value("min(process_threads - feedline_pool_threads)") > 3
        [job] = query("feedline_job_verdict")
        assert job["metric"]["job_name"] == HOSTILE_NAME.replace("\n", " ")
        assert not query("fake_metric")


def test_grpcurl_lists_describes_and_calls(busy):
    def grpcurl(server, *arguments, data="{}"):
        command = ["grpcurl", "-plaintext", "-d", data, server.address, *arguments]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    for server, role in ((busy.dispatcher, "Dispatcher"), (busy.workers[0], "Worker")):
        assert {f"tensorflow.data.{role}Service", "grpc.health.v1.Health"} <= set(
            grpcurl(server, "list").split()
        )
        assert "rpc Profile" in grpcurl(server, "describe")
        ready = grpcurl(server, "grpc.health.v1.Health/Check", data='{"service": "ready"}')
        assert json.loads(ready) == {"status": "SERVING"}
    assert json.loads(grpcurl(busy.dispatcher, "tensorflow.data.DispatcherService/GetVersion")) == {
        "version": "9"
    }


@pytest.mark.skipif(bool(why_no_hosts()), reason=why_no_hosts())
def test_both_ports_of_a_wildcard_host_answer_over_ipv4_and_ipv6():
    script = "import sys, watching; print(watching.get(sys.argv[1])[1])"
    flags = ["--host=0.0.0.0", "--port=5050", "--http_port=8080", "--allow_from=127.0.0.1,::1"]
    with network(1) as [host], Server([*host.launcher, "feedline", "dispatcher", *flags]) as server:
        server.wait_until_ready()
        for ip in ("127.0.0.1", "[::1]"):
            assert "Feedline dispatcher" in status(f"{ip}:5050", launcher=host.launcher)
            command = [*host.launcher, sys.executable, "-c", script, f"http://{ip}:8080/metrics"]
            assert b"feedline_ready 1" in subprocess.check_output(command, cwd=TESTS)


def test_http_port_only_reads(busy):
    url = busy.dispatcher.http_url()
    assert get(url + "/metrics", data=b"x")[0] == 405
    assert get(url + "/../etc/passwd")[0] == 404


@contextmanager
def trickling(url, count):
    """That many clients, which never finish their request and never fall silent."""
    stop = threading.Event()
    with ExitStack() as stack:
        address = ("127.0.0.1", int(url.rpartition(":")[2]))
        clients = [stack.enter_context(socket.create_connection(address)) for _ in range(count)]

        def trickle():
            while not stop.wait(0.2):
                for client in clients:
                    with suppress(OSError):
                        client.send(b"G")

        thread = threading.Thread(target=trickle)
        thread.start()
        stack.callback(thread.join)
        stack.callback(stop.set)
        yield


def test_slow_clients_neither_starve_a_probe_nor_delay_a_stop():
    def is_healthy():
        with suppress(OSError):
            return get(url + "/healthz") == (200, "ok\n")

    with Cluster(http_port=0) as cluster:
        url = cluster.dispatcher.http_url()
        with trickling(url, 200):
            assert is_healthy()
            # Past the limit on connections.
            with trickling(url, 100):
                wait_until(is_healthy)
        with trickling(url, 10):
            assert is_healthy()
            cluster.dispatcher.process.terminate()
            assert cluster.dispatcher.process.wait(timeout=60) == 0


def test_status_without_an_answer_never_gives_status_zero():
    with Cluster() as cluster, open("/dev/full", "w") as full:
        command = ["feedline", "status", cluster.address, "--json"]
        assert subprocess.run(command, stdout=full).returncode == 1
        cluster.dispatcher.stats.suspend()
        with Server(command) as waiting:
            wait_until(waiting.stats.net_connections)
            waiting.process.terminate()
            assert waiting.process.wait() == 1
        cluster.dispatcher.stats.resume()


def test_up_divides_the_memory_that_a_lone_worker_has(one_worker):
    def totals(address):
        seen = await_status(address, lambda seen: all("load" in one for one in seen["workers"]))
        loads = [worker["load"] for worker in seen["workers"]]
        return [(load["memory_bytes"]["total"], load["queue_limit_bytes"]) for load in loads]

    [(memory, queue)] = totals(one_worker.workers[0].address)
    for flags, share in [([], (memory / 2, queue / 2)), (["--memory_limit=2GB"], (1e9, 1e9))]:
        with Server(["feedline", "up", "--workers=2", *flags]) as up:
            assert totals(up.wait_until_ready().address) == [share] * 2


def test_status_explains_a_stock_server(stock):
    result = subprocess.run(["feedline", "status", stock.address], capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (1, "")
    assert "It is not Feedline's" in result.stderr


def test_worker_is_healthy_but_not_ready_until_it_has_registered():
    port, http_port = (reserve_port() for _ in range(2))
    url = f"http://127.0.0.1:{http_port}"
    with Server(
        command_for(
            "feedline", "worker", dispatcher_address=f"localhost:{port}", http_port=http_port
        )
    ) as worker:
        wait_until(lambda: "Cannot reach the dispatcher" in worker.log())
        assert get(url + "/healthz")[0] == 200
        assert get(url + "/readyz") == (
            503,
            f"The worker has not registered with the dispatcher at localhost:{port}.\n",
        )
        with Cluster(port=port):
            worker.wait_until_ready()
            assert get(url + "/readyz")[0] == 200


def test_watch_outlasts_a_restart_and_ends_on_a_signal():
    with Cluster() as cluster:
        command = ["feedline", "status", cluster.service, "--watch", "--json"]
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
        ) as watch:
            assert json.loads(watch.stdout.readline())["workers"] == []
            cluster.restart_dispatcher()
            cluster.add_worker()
            wait_until(lambda: json.loads(watch.stdout.readline())["workers"])
            watch.terminate()
        assert watch.returncode == 0


def test_dead_worker_is_shown_first_with_the_warning():
    with Cluster(worker_timeout_ms=1) as cluster:
        cluster.add_worker()
        dead = cluster.add_worker(heartbeat_interval_ms=100)
        dead.process.kill()
        await_status(cluster.address, lambda seen: seen["totals"]["workers_presumed_dead"] == 1)
        lines = status(cluster.address).splitlines()
    assert lines[1].startswith("1 worker, 1 presumed dead")
    first = lines[next(i for i, line in enumerate(lines) if "address" in line) + 1]
    assert first.split()[:3] == [f"localhost:{dead.port}", "presumed", "dead"]
    assert "is presumed dead" in lines[-1]
