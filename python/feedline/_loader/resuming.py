"""Takes up an epoch where a saved state left it."""

from typing import Any

from feedline._loader import checksum, state
from feedline._loader.draw import Draw
from feedline._loader.epoch import Epoch
from feedline._loader.progress import Progress
from feedline._loader.state import Saved


def is_spent(saved: Saved, sampler: Any) -> bool:
    """Its loop stopped by count at the last batch, and the trainer has gone on to a later epoch."""
    epoch = saved["sampler_epoch"]
    return bool(epoch is not None and sampler.epoch > epoch and saved["complete"])


def resume_workers(epoch: Epoch, saved: Saved) -> None:
    """Their seeds and their progress, where those are this loader's to take."""
    recipe = epoch.recipe
    settings = state.settings_of(recipe, epoch.sampling, epoch.persistent)
    epoch.base_seed, epoch.passes = saved["base_seed"], saved["passes"]
    if recipe.seeds_batches:
        return
    if state.is_own(saved, settings) and saved["settings"]["num_workers"] == recipe.num_workers:
        epoch.progress = [Progress.from_state(recipe, one) for one in saved["progress"]]
    else:
        # The old seed would repeat the augmentations of the epoch's start, on every rank alike.
        place = saved["epoch"], saved.get("taken"), epoch.sampling.ranks or recipe.ranks
        epoch.base_seed = checksum.of((epoch.base_seed, place)) >> 2


def resume(epoch: Epoch, saved: Saved, *, must_match: bool) -> None:
    recipe, sampling = epoch.recipe, epoch.sampling
    settings = state.settings_of(recipe, sampling, epoch.persistent)
    resume_workers(epoch, saved)
    epoch.shared_seed, epoch.sampler_epoch = saved["shared_seed"], saved["sampler_epoch"]
    if epoch.sampler_epoch is not None:
        sampling.sampler.set_epoch(epoch.sampler_epoch)
    is_own = state.is_own(saved, settings)
    is_regrouped = not is_own or saved["settings"]["batch_size"] != recipe.batch_size
    epoch.start = saved["start"]
    if sampling.share_from is not None and is_regrouped:
        epoch.start = saved["position"]
        epoch.progress = [Progress(recipe) for _ in epoch.progress]
    if sampling.share_from is not None and epoch.start:
        epoch.draw = Draw(sampling, epoch.sampler_variables, sampling.share_from(epoch.start))
    if sampling.share_from is not None and is_regrouped:
        epoch.draw.open()
        return
    epoch.taken, epoch.turn = saved["taken"], saved["turn"]
    workers = len(epoch.progress)

    def remember(number: int, indices: Any) -> None:
        progress = epoch.progress[number % workers]
        if progress.whole.batches:
            progress.remember(epoch.request(number, indices))

    # Another rank's sampler gave other indices, but as many.
    epoch.draw.resume(saved["draw"], remember, must_match=must_match and is_own)
    for progress in epoch.progress:
        whole = progress.whole
        if not recipe.iterable and len(whole.requests or ()) != whole.batches:
            whole.requests = None
