"""What feedline.DataLoader and feedline.torch.DataLoader have in common."""

import abc
import dataclasses
import sys
import time
from collections.abc import Callable, Mapping
from typing import Any

from feedline._errors import Error, InvalidArgumentError
from feedline._loader import resuming, state
from feedline._loader.draw import Draw, Sampling
from feedline._loader.epoch import Epoch
from feedline._loader.generators import GLOBAL_NAMES
from feedline._loader.iterators import LoaderIterator, Options, Pinner
from feedline._loader.maker import state_or_error
from feedline._loader.pace import LoaderStatus, Pace
from feedline._loader.progress import Progress
from feedline._loader.recipe import Recipe
from feedline._loader.state import Saved
from feedline._loader.trainer_iterator import TrainerIterator
from feedline._loader.variables import Variables
from feedline._loader.worker_iterator import WorkerIterator
from feedline._state import State


@dataclasses.dataclass
class _History:
    """What a loader remembers from one iterator to the next."""

    latest: Epoch | None = None
    next_epoch: int = 0
    # A state that was loaded. It stands until a batch has been taken, since frameworks make
    # iterators that they never read.
    loaded: State | None = None
    # The sampler's variables that have turned out to be part of its position.
    sampler_variables: set[str] = dataclasses.field(default_factory=set)
    # Without workers, the one copy of the dataset goes on from epoch to epoch.
    progress: Progress | None = None
    pace: Pace = dataclasses.field(default_factory=Pace)

    def move_on(self) -> None:
        self.loaded = None


class Loading(abc.ABC):
    """A subclass has the attributes of PyTorch's loader, and calls `_set_up` once it has set them.

    The order of the draws from the generator, and of the calls of iter() on the sampler, is
    PyTorch's. Each of them can be seen in the batches.
    """

    dataset: Any
    batch_size: int | None
    batch_sampler: Any
    sampler: Any
    drop_last: bool
    num_workers: int
    collate_fn: Callable[[Any], Any]
    timeout: float
    worker_init_fn: Callable[[int], None] | None
    generator: Any
    prefetch_factor: int | None
    persistent_workers: bool
    in_order: bool
    _iterator: Any

    def _set_up(
        self, seeding: str, allow_differing_replay: bool, prefetch_factor: int | None
    ) -> None:
        # Public, since Lightning builds a loader anew from its attributes.
        self.seeding = seeding
        self.allow_differing_replay = allow_differing_replay
        self._default_prefetch = self.prefetch_factor if prefetch_factor is None else None
        self._history = _History()
        self._iterator = None
        self._seeds_batches()

    @abc.abstractmethod
    def _is_iterable(self) -> bool: ...

    @abc.abstractmethod
    def _sampling(self) -> Sampling: ...

    @abc.abstractmethod
    def _draw_seed(self) -> int: ...

    @abc.abstractmethod
    def _context(self) -> Any: ...

    @abc.abstractmethod
    def _prepare(self) -> Pinner | None:
        """Checks the settings for a new iterator, which is to use the pinner that it returns."""

    def _ranks(self) -> tuple[int, int]:
        return 0, 1

    def _share_seed(self, seed: int | None = None) -> int | None:
        """Seeds the shuffles of a DataPipe, with a new seed unless one is given."""
        return None

    def _reported_length(self) -> int | None:
        return None

    def __iter__(self) -> Any:
        history = self._history
        history.pace.begin_epoch(time.perf_counter())
        saved = state.unseal(history.loaded) if history.loaded else None
        running = self._iterator
        if running is not None and running.close.alive and saved is None:
            iterator: LoaderIterator = self._begin_again(running)
        else:
            if running is not None:
                running.close()
            iterator = self._begin(saved)
        if self.persistent_workers and self.num_workers > 0:
            self._iterator = iterator
        history.latest = iterator.epoch
        history.next_epoch = iterator.epoch.number + 1
        history.pace.started(time.perf_counter())
        return iterator

    def state_dict(self) -> State:
        """Says how far the latest iterator has come, counting the batches that it has returned.

        The result holds only strings and numbers. After an epoch has ended, it stands for the start
        of the next.
        """
        history = self._history
        if history.loaded is not None:
            return dict(history.loaded)
        recipe, epoch = self._recipe(), history.latest
        if epoch is not None and not recipe.resumes_by_itself:
            return state.seal(state.of_epoch(epoch))
        settings = state.settings_of(recipe, self._sampling(), self.persistent_workers)
        saved = state.between_epochs(history.next_epoch, settings, self._sampler_variables())
        if recipe.resumes_by_itself:
            saved["dataset"] = (epoch and epoch.dataset_state) or self.dataset.state_dict()
            if isinstance(saved["dataset"], Error):
                raise saved["dataset"]
            saved["epoch"] = saved["dataset"]["epoch"]
        return state.seal(saved)

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Has the next iterator go on from where `state_dict` was taken.

        An empty dict changes nothing. Raises feedline.Error if the state does not fit this loader.
        """
        if isinstance(state_dict, Mapping) and not state_dict:
            return
        saved = state.unseal(state_dict)
        recipe, sampling = self._recipe(), self._sampling()
        settings = state.settings_of(recipe, sampling, self.persistent_workers)
        state.check_fit(saved, settings, sampling)
        self._history.loaded = dict(state_dict)
        self._history.progress = None
        if "dataset" in saved:
            self.dataset.load_state_dict(saved["dataset"])
        # Now, since the trainer may well seed them again before the next epoch.
        if "draw" not in saved and state.is_own(saved, settings):
            self._sampler_variables().restore(saved["sampler"])
            self._history.sampler_variables.update(saved["sampler"])
            if saved["progress"] and recipe.num_workers == 0:
                progress = self._history.progress = Progress.from_state(
                    recipe, saved["progress"][0]
                )
                variables = Variables({"dataset": recipe.dataset, "collate_fn": recipe.collate_fn})
                variables.restore({n: v for n, v in progress.now.items() if n not in GLOBAL_NAMES})

    def status(self) -> LoaderStatus:
        """Says whether training has lately waited for data, and what to change if it has."""
        return self._history.pace.status(self.num_workers, self.persistent_workers)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_history": _History(loaded=self._history.loaded), "_iterator": None}

    def _seeds_batches(self) -> bool:
        seeding = self.seeding.strip().lower() if isinstance(self.seeding, str) else None
        if seeding not in ("worker", "batch"):
            raise InvalidArgumentError(f"seeding is {self.seeding!r}. Give 'worker' or 'batch'.")
        if seeding == "batch" and self._is_iterable():
            raise InvalidArgumentError(
                "seeding is 'batch', but an iterable dataset's batches belong to the worker that "
                "reads its stream. Leave seeding at 'worker'."
            )
        return seeding == "batch"

    def _recipe(self) -> Recipe:
        return Recipe(
            dataset=self.dataset,
            iterable=self._is_iterable(),
            batched=self.batch_sampler is not None,
            batch_size=self.batch_size,
            drop_last=self.drop_last,
            collate_fn=self.collate_fn,
            worker_init_fn=self.worker_init_fn,
            num_workers=self.num_workers,
            seeds_batches=self._seeds_batches(),
            uses_torch="torch" in sys.modules,
            ranks=self._ranks(),
        )

    def _sampler_variables(self) -> Variables:
        roots = {"generator": self.generator, "sampler": self._sampling().source}
        variables = Variables(roots, skipped=[self, self.dataset])
        self._history.sampler_variables |= variables.own
        variables.own = self._history.sampler_variables
        return variables

    def _new_epoch(self, recipe: Recipe, number: int) -> Epoch:
        sampling, variables = self._sampling(), self._sampler_variables()
        sampler_epoch = getattr(sampling.sampler, "epoch", None)
        has_epoch = hasattr(sampling.sampler, "set_epoch") and isinstance(sampler_epoch, int)
        return Epoch(
            recipe,
            sampling,
            variables,
            number,
            in_order=self.in_order or recipe.num_workers == 0,
            persistent=self.persistent_workers and recipe.num_workers > 0,
            ahead=(self.prefetch_factor or 0) * recipe.num_workers,
            draw=Draw(sampling, variables, sampling.source),
            progress=[Progress(recipe) for _ in range(max(recipe.num_workers, 1))],
            sampler_epoch=sampler_epoch if has_epoch else None,
        )

    def _options(self, pinner: Pinner | None) -> Options:
        history = self._history
        must_match = not self.allow_differing_replay
        return Options(history.pace, must_match, pinner, self._reported_length(), history.move_on)

    def _begin(self, saved: Saved | None) -> LoaderIterator:
        history, options = self._history, self._options(self._prepare())
        epoch = self._new_epoch(self._recipe(), saved["epoch"] if saved else history.next_epoch)
        recipe = epoch.recipe
        resumed = saved is not None and "draw" in saved
        if saved and resumed and resuming.is_spent(saved, epoch.sampling.sampler):
            resumed = False
            epoch.number += 1
        opens_again = False
        if saved and resumed:
            resuming.resume(epoch, saved, must_match=options.must_match)
            self._share_seed(epoch.shared_seed)
        elif (
            saved
            and epoch.persistent
            and saved["settings"]["persistent_workers"]
            and "passes" in saved
        ):
            resuming.resume_workers(epoch, saved)
            self._next_pass(epoch)
        else:
            epoch.shared_seed = self._share_seed()
            epoch.draw.open()
            epoch.base_seed = self._draw_seed()
            opens_again = recipe.num_workers > 0 or recipe.seeds_batches
        if recipe.resumes_by_itself and recipe.num_workers > 0:
            self._note_dataset_state(epoch)
        iterator = self._start(epoch, options, resumed)
        if opens_again:
            epoch.draw.open()
            self._share_seed()
        if isinstance(iterator, WorkerIterator):
            iterator.fill()
        elif opens_again:
            epoch.draw.pull()
        return iterator

    def _start(self, epoch: Epoch, options: Options, resumed: bool) -> LoaderIterator:
        history = self._history
        if epoch.recipe.num_workers > 0:
            may_deepen = self.prefetch_factor == self._default_prefetch
            return WorkerIterator(
                epoch, options, self._context(), self.timeout, may_deepen=may_deepen
            )
        (progress,) = epoch.progress
        if history.progress is not None and not resumed:
            progress.own |= history.progress.own
            progress.doubt = history.progress.doubt
        history.progress = progress
        return TrainerIterator(epoch, options, resumed=resumed)

    def _begin_again(self, iterator: WorkerIterator) -> WorkerIterator:
        iterator.wind_down()
        last = iterator.epoch
        epoch = self._new_epoch(last.recipe, last.number + 1)
        epoch.in_order, epoch.ahead = last.in_order, last.ahead
        epoch.base_seed, epoch.passes, epoch.progress = last.base_seed, last.passes, last.progress
        epoch.dataset_state = last.dataset_state if last.finished else None
        self._next_pass(epoch)
        iterator.begin_again(epoch, self._options(None))
        iterator.fill()
        return iterator

    def _next_pass(self, epoch: Epoch) -> None:
        """Persistent workers keep their seed and their copies of the dataset."""
        epoch.passes += 1
        for progress in epoch.progress:
            progress.begin_epoch()
        epoch.draw.open()
        epoch.shared_seed = self._share_seed()

    def _note_dataset_state(self, epoch: Epoch) -> None:
        """Asking also tells the dataset, before it is copied, that its states will be wanted."""
        last = self._history.latest
        epoch.dataset_state = state_or_error(self.dataset)
        if isinstance(epoch.dataset_state, Error) and last and last.finished:
            epoch.dataset_state = last.dataset_state
