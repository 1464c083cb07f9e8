"""Puts what a saved state says into a loader's sampler, dataset and next epoch."""

from typing import Any

from feedline._loader import checksum, recovery, redraw, state
from feedline._loader.epoch import Epoch
from feedline._loader.generators import GLOBAL_NAMES
from feedline._loader.maker import Maker
from feedline._loader.progress import Progress
from feedline._loader.recipe import Recipe
from feedline._loader.state import Saved
from feedline._loader.variables import only


def is_spent(saved: Saved, sampler_epoch: int | None) -> bool:
    """Its loop stopped by count at the last batch, and the trainer has gone on to a later epoch."""
    if "draw" not in saved or None in (sampler_epoch, saved["draw"]["epoch"]):
        return False
    return bool(saved["complete"] and sampler_epoch > saved["draw"]["epoch"])


def carry_dataset_over(recipe: Recipe, saved: Saved, *, must_match: bool) -> Progress:
    """Without workers, the dataset's one copy is to be as the last epoch left it."""
    progress = Progress.from_state(recipe, saved["progress"][0])
    progress.begin_epoch()
    progress.ended = True
    if plan := progress.plan(may_trust=True, may_replay=True, goes_on=True):
        maker = Maker(recipe, [0, -1, 0])
        with maker.variables.sparing_globals():
            recovery.recover(maker, plan, must_match=must_match)
        maker.variables.restore(only(GLOBAL_NAMES, plan.values))
    return progress


def resume_workers(epoch: Epoch, saved: Saved, *, is_own: bool) -> None:
    """Their seeds and their progress, where those are this loader's to take."""
    recipe = epoch.recipe
    epoch.base_seed, epoch.passes = saved["base_seed"], saved["passes"]
    if recipe.seeds_batches:
        return
    if is_own and saved["progress"]:
        epoch.progress = [Progress.from_state(recipe, one) for one in saved["progress"]]
    else:
        # The old seed would repeat the augmentations of the epoch's start, on every rank alike.
        place = saved["epoch"], saved.get("taken"), epoch.sampling.ranks or recipe.ranks
        epoch.base_seed = checksum.of((epoch.base_seed, place)) >> 2


def resume(epoch: Epoch, saved: Saved, *, must_match: bool) -> None:
    recipe, sampling = epoch.recipe, epoch.sampling
    is_own = state.is_own(saved, state.settings_of(recipe, sampling, epoch.persistent))
    is_as_before = is_own and saved["settings"]["batch_size"] == recipe.batch_size
    resume_workers(epoch, saved, is_own=is_as_before)
    epoch.shared_seed, epoch.sampler_epoch = saved["shared_seed"], saved["draw"]["epoch"]
    if sampling.share_from is not None:
        sampling.sampler.set_epoch(epoch.sampler_epoch)
        epoch.start = saved["start"] if is_as_before else saved["position"]
        if epoch.start:
            epoch.draw.source = sampling.share_from(epoch.start)
        if not is_as_before:
            epoch.draw.open()
            return
    epoch.taken, epoch.turn = saved["taken"], saved["turn"]

    def remember(number: int, indices: Any) -> None:
        progress = epoch.progress[number % len(epoch.progress)]
        if progress.whole.batches:
            progress.remember(epoch.request(number, indices))

    epoch.draw = redraw.resume(
        epoch.draw, saved["draw"], remember, is_own=is_own, must_match=must_match
    )
    for whole in (progress.whole for progress in epoch.progress if not recipe.iterable):
        if len(whole.requests or ()) != whole.batches:
            whole.requests = None
