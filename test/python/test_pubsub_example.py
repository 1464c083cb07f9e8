"""examples/embed/pubsub, from a gRPC client that knows nothing of Feedline."""

import importlib.util
import itertools
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import grpc
import pytest
from reading import wait_until

from harness.cluster import Server

PROTO = Path(__file__).parents[2] / "examples/embed/pubsub/pubsub.proto"
# Without this, a client that reads nothing may still take in many megabytes.
SMALL_WINDOW = [("grpc.http2.bdp_probe", 0), ("grpc.use_local_subchannel_pool", 1)]

SUBSCRIBE_AND_WAIT = """
import sys, grpc
channel = grpc.insecure_channel(sys.argv[1])
streams = [channel.unary_stream("/example.PubSub/Subscribe")(b"") for _ in range(50)]
for stream in streams:
    stream.initial_metadata()
print("subscribed", flush=True)
sys.stdin.read()
"""


@pytest.fixture(scope="module")
def messages(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pubsub")
    subprocess.run(["protoc", "-I", PROTO.parent, "--python_out", folder, PROTO], check=True)
    spec = importlib.util.spec_from_file_location("pubsub_pb2", folder / "pubsub_pb2.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


class PubSub(ExitStack):
    def __init__(self, messages):
        super().__init__()
        self.messages = messages
        self.server = self.enter_context(Server(["pubsub_server", "127.0.0.1:0"]))
        self.server.wait_until_ready()
        self.channel = self.connect()

    def connect(self):
        return self.enter_context(grpc.insecure_channel(self.server.address, SMALL_WINDOW))

    def publish(self, body=b"", topic=""):
        """Returns how many subscribers the topic had."""
        event = self.messages.Event(topic=topic, body=body).SerializeToString()
        receipt = self.channel.unary_unary("/example.PubSub/Publish")(event)
        return self.messages.Receipt.FromString(receipt).subscribers

    def subscribe(self, topic="", channel=None):
        method = (channel or self.channel).unary_stream(
            "/example.PubSub/Subscribe", response_deserializer=self.messages.Event.FromString
        )
        stream = method(self.messages.Topic(name=topic).SerializeToString())
        stream.initial_metadata()
        return stream


@pytest.fixture
def pubsub(messages):
    with PubSub(messages) as pubsub:
        yield pubsub


def take(stream, count):
    return [event.body for event in itertools.islice(stream, count)]


def read_to_error(stream):
    bodies = []
    with pytest.raises(grpc.RpcError) as end:
        bodies.extend(event.body for event in stream)
    return bodies, end.value.code()


def numbered(count, size):
    return [str(number).encode().ljust(size) for number in range(count)]


def test_a_topics_subscribers_get_all_its_events_in_one_order(pubsub):
    news = [pubsub.subscribe("news") for _ in range(3)]
    sport = pubsub.subscribe("sport")
    bodies = numbered(400, 10)
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda body: pubsub.publish(body, "news"), bodies)) == {3}
    assert pubsub.publish(b"goal", "sport") == 1
    assert pubsub.publish(b"rain", "weather") == 0

    first, *others = (take(stream, 400) for stream in news)
    assert sorted(first) == sorted(bodies)
    assert others == [first, first]
    assert take(sport, 1) == [b"goal"]


def test_a_slow_subscriber_gets_its_backlog_and_an_error_and_delays_nobody(pubsub):
    slow, fast = pubsub.subscribe(channel=pubsub.connect()), pubsub.subscribe()
    bodies = numbered(256, 64 << 10)
    for body in bodies:
        pubsub.publish(body)
        assert take(fast, 1) == [body]

    kept, code = read_to_error(slow)
    assert code == grpc.StatusCode.RESOURCE_EXHAUSTED
    # The backlog of 1 MiB, and what was on its way.
    assert 16 <= len(kept) <= 64
    assert kept == bodies[: len(kept)]
    wait_until(lambda: pubsub.publish() == 1)


def test_subscribers_whose_process_dies_are_forgotten(pubsub):
    command = [sys.executable, "-c", SUBSCRIBE_AND_WAIT, pubsub.server.address]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as subscribers:
        assert subscribers.stdout.readline() == b"subscribed\n"
        assert pubsub.publish() == 50
        subscribers.kill()
    wait_until(lambda: pubsub.publish() == 0)


def test_a_subscriber_that_cancels_is_forgotten(pubsub):
    leaving, staying = pubsub.subscribe(), pubsub.subscribe()
    leaving.cancel()
    wait_until(lambda: pubsub.publish(b"still here") == 1)
    assert take(staying, 1) == [b"still here"]


def test_a_stopping_server_delivers_each_backlog_first(pubsub):
    stream = pubsub.subscribe(channel=pubsub.connect())
    bodies = numbered(100, 8 << 10)
    for body in bodies:
        pubsub.publish(body)
    pubsub.server.process.send_signal(signal.SIGTERM)
    assert read_to_error(stream) == (bodies, grpc.StatusCode.UNAVAILABLE)
    assert pubsub.server.process.wait() == 0


def test_an_event_above_the_limit_is_refused_and_reaches_nobody(pubsub):
    stream = pubsub.subscribe()
    with pytest.raises(grpc.RpcError) as refusal:
        pubsub.publish(bytes(300 << 10))
    assert refusal.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    pubsub.publish(b"next")
    assert take(stream, 1) == [b"next"]


def test_a_subscriber_holds_no_thread(pubsub):
    streams = [pubsub.subscribe() for _ in range(500)]
    assert pubsub.publish(b"all") == len(streams)
    assert pubsub.server.stats.num_threads() < len(streams) / 2
