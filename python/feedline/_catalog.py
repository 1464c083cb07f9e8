"""Lists and removes the datasets and jobs of Feedline's dispatcher."""

import json
from typing import Any, NamedTuple

from feedline import _native, _request
from feedline._errors import Error, InvalidArgumentError
from feedline._request import Address, DatasetId, Service
from feedline._security import Security


class DatasetEntry(NamedTuple):
    """One registered dataset, as `list_datasets` describes it.

    Attributes:
        id: The id by which readers name it.
        kind: The engine that runs it: "tensorflow", "synthetic" or "custom".
        fingerprint: A digest that is equal for equal pipelines, whichever process built them.
        graph_bytes: The size of its serialized graph.
        cardinality: Its number of elements, or -1 if it is endless, or -2 if that is unknown.
        temporary: Whether the dispatcher will free it once no trainer can read it again.
        registrations: How often it has been registered without an id.
        idle_seconds: How long ago it was last in use.
    """

    id: str
    kind: str
    fingerprint: str
    graph_bytes: int
    cardinality: int
    temporary: bool
    registrations: int
    idle_seconds: float


class JobEntry(NamedTuple):
    """One job, as `list_jobs` describes it.

    Attributes:
        name: Its `job_name`. It is empty for a job that has one reader and no name.
        dataset_id: The dataset that it reads.
        sharding: The name of its sharding policy, such as "DYNAMIC".
        running_epochs: How many of its epochs are under way.
        finished_epochs: How many have been read to their end.
        readers: How many readers it has now.
        idle_seconds: How long ago it was last read.
    """

    name: str
    dataset_id: str
    sharding: str
    running_epochs: int
    finished_epochs: int
    readers: int
    idle_seconds: float


def _list(service: Address, security: Security | None) -> Any:
    catalog = json.loads(_native.list_catalog(*Service.of(service, security).native()))
    if catalog["omitted"]:
        raise Error(
            f"The dispatcher has {catalog['omitted']:,} more datasets or jobs than it can list. "
            "`feedline list` shows the others, so that you can remove some.",
            "RESOURCE_EXHAUSTED",
        )
    return catalog


def list_datasets(service: Address, *, security: Security | None = None) -> list[DatasetEntry]:
    """Returns the datasets that the dispatcher at `service` keeps, in the order of their ids."""
    return [DatasetEntry(**fields) for fields in _list(service, security)["datasets"]]


def list_jobs(service: Address, *, security: Security | None = None) -> list[JobEntry]:
    """Returns the jobs that the dispatcher at `service` keeps, in the order of their names.

    Those are the jobs that are being read, and the named jobs that it still remembers.
    """
    return [JobEntry(**fields) for fields in _list(service, security)["jobs"]]


def remove_dataset(
    service: Address,
    dataset_id: DatasetId,
    *,
    force: bool = False,
    security: Security | None = None,
) -> None:
    """Removes a dataset from the dispatcher at `service`, and frees its id.

    You must pass `force` if the dataset is in use, or if several programs registered it without an
    id. Epochs that are under way still finish.
    """
    dataset = _request.id_text(dataset_id)
    _native.remove_from_catalog(*Service.of(service, security).native(), dataset, "", bool(force))


def remove_job(
    service: Address,
    job_name: str,
    dataset_id: DatasetId = None,
    *,
    force: bool = False,
    security: Security | None = None,
) -> None:
    """Removes a job and its epochs from the dispatcher at `service`, so that its name is new again.

    Give `dataset_id` if several datasets have a job of this name. You must pass `force` if the job
    has readers, and they then get an error.
    """
    dataset = "" if dataset_id is None else _request.id_text(dataset_id)
    if not _request.text("job_name", job_name):
        raise InvalidArgumentError("job_name is empty. A job with no name goes with its reader.")
    _native.remove_from_catalog(
        *Service.of(service, security).native(), dataset, job_name, bool(force)
    )
