# The module that src/python builds.

from typing import Any

DEFAULT_BUFFER_BYTES: int
TEMPORARY_JOB_PREFIX: str
VERSION: str

def grpc_is_running() -> bool: ...
def check_spare_descriptors() -> None: ...
def this_trainer() -> tuple[int, float]: ...
def list_catalog(dispatcher: str, security: Security, /) -> str: ...
def remove_from_catalog(
    dispatcher: str, security: Security, dataset_id: str, job_name: str, force: bool, /
) -> None: ...
def element_spec_as_json(element_spec: bytes, /) -> str: ...
def wait_for_dispatcher(
    address_file: str, security: Security, timeout: float, /
) -> tuple[str, str]: ...
def register_task(
    dispatcher: str, security: Security, timeout: float, job: str, index: int, address: str, /
) -> str: ...
def cluster_spec(
    dispatcher: str,
    security: Security,
    timeout: float,
    expected: list[tuple[str, int]],
    min_generation: int,
    /,
) -> tuple[dict[str, list[str]], int]: ...
def tf_config(jobs: dict[str, list[str]], job: str, index: int, /) -> str: ...

class Security:
    def __init__(
        self,
        cert: str,
        key: str,
        ca: str,
        server_name: str,
        mutual: bool,
        token_file: str,
        allow_from: list[str],
        plaintext_token: bool,
        /,
    ) -> None: ...

class Reader:
    def next(self) -> tuple[Any, ...] | None: ...
    def next_batch(
        self, most: int, dtypes: list[int], stacked: list[bool], /
    ) -> list[Any] | None: ...
    def close(self) -> None: ...

class Hold: ...

class Client:
    def __init__(
        self,
        address: str,
        security: Security,
        connect_timeout: float,
        trainer: int,
        started: float,
        /,
    ) -> None: ...
    def register(
        self,
        graph: bytes,
        spec: bytes,
        compression: int,
        cardinality: int,
        dataset_id: str,
        how: int,
        /,
    ) -> str: ...
    def describe(self, dataset_id: str, /) -> tuple[bytes, int, bool]: ...
    def hold(self, dataset_id: str, /) -> Hold: ...
    def read(
        self,
        dataset_id: str,
        sharding: int,
        job_name: str,
        epoch: int,
        num_consumers: int,
        consumer_index: int,
        trainer_id: str,
        any_worker: bool,
        transport: str,
        buffer_bytes: int,
        buffer_elements: int,
        dataset_made_at: float | None,
        recounts: int,
    ) -> Reader: ...

class SnapshotClient:
    def __init__(self, address: str, security: Security, connect_timeout: float, /) -> None: ...
    def begin(
        self, graph: bytes, path: str, element_spec: bytes, compression: str, resume: bool, /
    ) -> None: ...
    def describe(self, path: str, /) -> tuple[bool, int, int, int, int, int, str]: ...
    def cancel(self, path: str, /) -> None: ...

# The reader's wheel lacks all that follows.

class _Config:
    host: str
    security: Security

class DispatcherConfig(_Config): ...

class WorkerConfig(_Config):
    worker_address: str

class _Server:
    def start(self) -> None: ...
    def stop(self) -> None: ...
    def join(self) -> None: ...
    def port(self) -> int: ...
    def http_url(self) -> str: ...
    def count(self) -> int: ...

class Dispatcher(_Server):
    def __init__(self, config: DispatcherConfig, /) -> None: ...

class Worker(_Server):
    def __init__(self, config: WorkerConfig, /) -> None: ...
