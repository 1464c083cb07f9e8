"""Lists and removes the datasets and jobs of Feedline's dispatcher."""

import json
from typing import Any, NamedTuple

from feedline import _native, _request
from feedline._errors import Error, InvalidArgumentError
from feedline._request import Address, DatasetId, Service
from feedline._security import Security


class DatasetEntry(NamedTuple):
    id: str
    # "tensorflow", "synthetic" or "custom".
    kind: str
    # Equal for equal pipelines, whichever process traced them.
    fingerprint: str
    graph_bytes: int
    # -1 is infinite, -2 unknown.
    cardinality: int
    # The dispatcher frees it once no trainer can read it again.
    temporary: bool
    # How often it has been registered without an id.
    registrations: int
    idle_seconds: float


class JobEntry(NamedTuple):
    # Empty for a job that has one reader and no name.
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
    """The registered datasets, in the order of their ids."""
    return [DatasetEntry(**fields) for fields in _list(service, security)["datasets"]]


def list_jobs(service: Address, *, security: Security | None = None) -> list[JobEntry]:
    """The jobs that are being read, and those that the dispatcher remembers, by name."""
    return [JobEntry(**fields) for fields in _list(service, security)["jobs"]]


def remove_dataset(
    service: Address,
    dataset_id: DatasetId,
    *,
    force: bool = False,
    security: Security | None = None,
) -> None:
    """Frees a dataset and its id.

    One that is in use, or that several programs registered, needs `force`. Epochs that are under
    way still finish.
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
    """Frees a job's epochs, so that its name begins again from nothing.

    `dataset_id` chooses among jobs of the same name. A job that has readers needs `force`, and they
    then get an error.
    """
    dataset = "" if dataset_id is None else _request.id_text(dataset_id)
    if not _request.text("job_name", job_name):
        raise InvalidArgumentError("job_name is empty. A job with no name goes with its reader.")
    _native.remove_from_catalog(
        *Service.of(service, security).native(), dataset, job_name, bool(force)
    )
