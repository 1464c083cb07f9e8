"""A loader's saved state: its stored form, and which loaders it fits."""

import zlib
from collections.abc import Mapping
from typing import Any

from feedline._errors import Error, WrongKindError
from feedline._loader import plain
from feedline._loader.draw import Sampling
from feedline._loader.epoch import Epoch
from feedline._loader.generators import GLOBAL_NAMES
from feedline._loader.recipe import Recipe
from feedline._loader.variables import Variables
from feedline._state import State

FORMAT = "feedline.DataLoader"
VERSION = 1

# What a State holds, once it is opened.
Saved = dict[str, Any]


def seal(saved: Saved) -> State:
    """The data is one string, which frameworks that flatten or move a state leave alone."""
    try:
        data = plain.dumps(saved)
    except TypeError as error:
        raise Error(
            f"No state can be saved: among the sampler's indices, {error}. Use numbers, strings, "
            "and tuples of them.",
            "FAILED_PRECONDITION",
        ) from None
    return {
        "format": FORMAT,
        "version": VERSION,
        "epoch": saved["epoch"],
        "batches": saved.get("taken", 0),
        "data": data,
        "checksum": zlib.crc32(data.encode()),
    }


def unseal(state: Mapping[str, Any]) -> Saved:
    if not isinstance(state, Mapping):
        raise WrongKindError.of("state", state, "the dict that state_dict returned")
    if state.get("format") != FORMAT:
        raise Error(
            f"The state has the keys {sorted(map(str, state))[:8]}, so it is not from a Feedline "
            "DataLoader. Load it into the kind of loader that saved it.",
            "INVALID_ARGUMENT",
        )
    if state.get("version") != VERSION:
        raise Error(
            f"The state has version {state.get('version')!r}, and this release of Feedline reads "
            f"version {VERSION}. Upgrade Feedline.",
            "FAILED_PRECONDITION",
        )
    data = state.get("data")
    if not isinstance(data, str) or zlib.crc32(data.encode(errors="replace")) != state.get(
        "checksum"
    ):
        raise Error(
            "The state is damaged: its checksum is wrong. Resume from a state as it was saved.",
            "DATA_LOSS",
        )
    saved: Saved = plain.loads(data)
    return saved


def settings_of(recipe: Recipe, sampling: Sampling, persistent: bool) -> dict[str, Any]:
    """By the names that an error gives them."""
    has_length = not recipe.iterable and hasattr(recipe.dataset, "__len__")
    return {
        "the kind of dataset": "iterable" if recipe.iterable else "map-style",
        "seeding": "batch" if recipe.seeds_batches else "worker",
        "len(dataset)": len(recipe.dataset) if has_length else None,
        "batch_size": recipe.batch_size,
        "drop_last": recipe.drop_last,
        "num_workers": recipe.num_workers,
        "persistent_workers": persistent,
        "the rank and the number of ranks": sampling.ranks or recipe.ranks,
    }


def is_own(saved: Saved, settings: dict[str, Any]) -> bool:
    """Whether it is from this rank of as many."""
    name = "the rank and the number of ranks"
    return bool(saved["settings"][name] == settings[name])


def check_fit(saved: Saved, settings: dict[str, Any], sampling: Sampling) -> None:
    before = saved["settings"]
    free = {"persistent_workers"}
    if "draw" not in saved:
        free = set(settings) - (
            {"num_workers"} if saved["progress"] and is_own(saved, settings) else set()
        )
    elif not is_own(saved, settings) and sampling.ranks is not None:
        free.add("num_workers")
        if sampling.ranks[1] == before["the rank and the number of ranks"][1] and saved["in_order"]:
            free.add("the rank and the number of ranks")
    if settings["seeding"] == "batch":
        free.add("num_workers")
    if saved.get("position") is not None and sampling.share_from is not None:
        free |= {"batch_size", "the rank and the number of ranks"}
    for name, value in settings.items():
        if name not in free and before[name] != value:
            raise Error(
                f"The state does not fit this loader: {name} was {before[name]!r}, and is now "
                f"{value!r}. {_REMEDIES.get(name, 'Resume with the loader as it was.')}",
                "FAILED_PRECONDITION",
            )


_REMEDIES = {
    "num_workers": "Resume with as many, or use seeding='batch' in both runs.",
    "the rank and the number of ranks": (
        "Save a state on each rank and give each its own, or use a DistributedSampler, with which "
        "any one rank's state resumes any number of ranks."
    ),
}


def between_epochs(number: int, settings: dict[str, Any], variables: Variables) -> Saved:
    """Before epoch `number`. The global generators are the trainer's to save."""
    variables.poll(inside=False)
    return {
        "epoch": number,
        "settings": settings,
        "sampler": {
            n: variables.now[n]
            for n in sorted(variables.own)
            if n not in GLOBAL_NAMES and n in variables.now
        },
        "progress": [],
    }


def of_epoch(epoch: Epoch) -> Saved:
    recipe = epoch.recipe
    settings = settings_of(recipe, epoch.sampling, epoch.persistent)
    if epoch.dataset_variables is not None:
        (progress,) = epoch.progress
        epoch.dataset_variables.poll(inside=False)
        progress.now = epoch.dataset_variables.now
        progress.own |= epoch.dataset_variables.own
    untouched = recipe.num_workers == 0 and epoch.taken == 0 and not epoch.finished
    workers = {
        "base_seed": epoch.base_seed,
        "passes": epoch.passes,
        "progress": [
            one.to_state(with_globals=untouched)
            for one in epoch.progress
            if not recipe.seeds_batches
        ],
    }
    if epoch.finished:
        saved = between_epochs(epoch.number + 1, settings, epoch.sampler_variables)
        return saved | (workers if epoch.persistent or recipe.num_workers == 0 else {})
    has_position = epoch.sampling.share_from is not None and epoch.in_order
    return workers | {
        "epoch": epoch.number,
        "settings": settings,
        "in_order": epoch.in_order,
        "shared_seed": epoch.shared_seed,
        "sampler_epoch": epoch.sampler_epoch,
        "draw": epoch.draw.to_state(epoch.ahead),
        "taken": epoch.taken,
        "turn": epoch.turn,
        "complete": epoch.draw.is_complete(),
        "start": epoch.start,
        "position": epoch.position_after(epoch.taken) if has_position else None,
    }
