"""Runs TensorFlow's own dispatcher or worker, and announces it as `feedline` does.

Usage: stock_server.py dispatcher|worker CONFIG_AS_JSON

It loads only the binding behind `DispatchServer` and `WorkerServer`. Importing all of TensorFlow's
Python would take several seconds for each server, and change nothing that they do.
"""

import importlib
import json
import sys
import sysconfig
from pathlib import Path
from types import ModuleType


def import_alone(name: str) -> ModuleType:
    """Imports a module without running the `__init__` of the packages above it."""
    parts = name.split(".")
    for depth in range(1, len(parts)):
        package = ModuleType(".".join(parts[:depth]))
        package.__path__ = [str(Path(sysconfig.get_path("platlib"), *parts[:depth]))]
        sys.modules.setdefault(package.__name__, package)
    return importlib.import_module(name)


def main() -> None:
    role, settings = sys.argv[1], {"protocol": "grpc"} | json.loads(sys.argv[2])
    import_alone("tensorflow.python.pywrap_tensorflow")
    configs = import_alone("tensorflow.core.protobuf.service_config_pb2")
    servers = import_alone("tensorflow.python.data.experimental.service._pywrap_server_lib")
    if role == "dispatcher":
        config = configs.DispatcherConfig(**settings)
        server = servers.TF_DATA_NewDispatchServer(config.SerializeToString())
    else:
        server = servers.TF_DATA_NewWorkerServer(
            configs.WorkerConfig(**settings).SerializeToString()
        )
    server.start()
    print(f"listening on localhost:{server.bound_port()}", flush=True)
    server.join()


if __name__ == "__main__":
    main()
