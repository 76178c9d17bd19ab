"""The one training loop, for supervised learning and for reinforcement learning."""

import logging
import math
import shlex
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from rejoinder.actors.faults import StateLost
from rejoinder.actors.learner import TextLearner
from rejoinder.actors.weights import Snapshot
from rejoinder.actors.worker import Part
from rejoinder.data.records import Turn
from rejoinder.errors import Diverged, RejoinderError
from rejoinder.policies.episodes import FAILED, Groups, episodes_of, finished, steps_of
from rejoinder.policies.losses import Batch, Objective
from rejoinder.runs.checkpoint import State, flatten_snapshot, load_checkpoint, save_checkpoint
from rejoinder.runs.files import write_arrays, write_table
from rejoinder.runs.folder import CHECKPOINT, Task
from rejoinder.runs.interrupts import Interrupted
from rejoinder.runs.job import WEIGHTS, Job, Metrics
from rejoinder.runs.progress import progress
from rejoinder.runs.rollouts import as_rows, describe
from rejoinder.runs.settings import Schedule
from rejoinder.runs.trackers import Log, open_log
from rejoinder.seeds import derive_seed

_MOST_BAD_STEPS = 5
_MOST_TRACED_STEPS = 200
_MOST_RESTARTS_WITHOUT_PROGRESS = 5
_log = logging.getLogger(__name__)


@dataclass
class Sampling:
    """The rollouts of a task that learns from its own outputs."""

    tasks: Sequence[Turn]
    """One for each example."""
    play: Part
    """In a sampler, turns some tasks and a seed into groups of episodes."""
    score: Part
    """In a reward actor, gives those their rewards."""
    credit: Callable[[Groups], None]
    """Gives the steps of a whole batch their advantages."""
    reference: Part
    """In a reward actor, gives the steps their log-probabilities under the first policy."""
    penalised: bool = False
    """Whether `credit` needs those. Otherwise they are found only for the batches that are written out."""
    fixed: Snapshot = field(default_factory=dict)
    """The weights of the models that do not learn."""
    share: float = 1.0
    """Of each batch's tasks, the share that is played."""


@dataclass
class Training:
    schedule: Schedule
    examples: Sequence[Any]
    parts: list[str]
    """The models that are published, validated and kept."""
    objective: Objective
    validate: Callable[[Snapshot], Metrics]
    merit: Callable[[Metrics], float]
    start: Snapshot = field(default_factory=dict)
    """Models that are not here start from their initial weights."""
    sampling: Sampling | None = None
    seed: int | None = None
    """In the place of the run's."""
    more: Callable[[Snapshot], Metrics] = lambda _: {}
    """Figures that take too long for every validation, unless a sweep watches one."""


def fit(job: Job, name: str, inputs: Any, prepare: Callable[[], Training]) -> Task:
    """Train as a task of the run. Its result has `steps`, `best_step`, the best `valid` metrics, and its curves."""

    def compute(folder: Path) -> dict[str, Any]:
        training, furthest, restarts = prepare(), 0, 0
        while True:
            loop = _Loop(job, name, folder, training)
            try:
                return loop.run()
            except Diverged as error:
                raise Diverged(f"{name}, step {loop.state.position.step}: {error}.\n{_advice(job, training)}") from None
            except StateLost as error:
                restarts = 1 if loop.state.position.step > furthest else restarts + 1
                furthest = max(furthest, loop.state.position.step)
                if restarts > _MOST_RESTARTS_WITHOUT_PROGRESS:
                    raise RejoinderError(f"{name}: {error}, again and again. Check the learners' memory.") from None
                _log.warning("%s: %s. Going back to the last checkpoint.", name, error)
                job.runtime.drop_learners()

    return job.run.task(name, inputs, compute)


def _advice(job: Job, training: Training) -> str:
    run, schedule = job.run, training.schedule
    group = next((name for name, value in run.settings if value is schedule), "supervised")
    command = ["rejoinder", "train", str(run.folder / "settings.yaml")]
    command += [f"{group}.learning_rate={min(schedule.learning_rate / 10, 1e-3):g}", "--out", f"{run.folder}-2"]
    return "Training diverged. Try a lower learning rate, in a new folder:\n  " + shlex.join(command)


class _Loop:
    def __init__(self, job: Job, name: str, folder: Path, training: Training) -> None:
        self.job, self.name, self.folder, self.training = job, name, folder, training
        self.steps = training.schedule.steps(len(training.examples))
        self.seed = derive_seed(job.run.settings.seed if training.seed is None else training.seed, name)
        self.state, self.overlap = State(), job.run.settings.overlap
        self.pending: dict[int, list[Future[Groups]]] = {}
        self._order: tuple[int, np.ndarray] | None = None

    def run(self) -> dict[str, Any]:
        self._begin()
        position, saved = self.state.position, time.monotonic()
        run = self.job.run
        logs = open_log(self.folder, position.step + 1, run.settings.resources.trackers, run.folder.name, self.name)
        try:
            with logs as log, progress(self.name, self.steps, "steps", position.step) as advance:
                while self._validate_if_due(log) and position.step < self.steps:
                    self._step(log)
                    advance(1)
                    if time.monotonic() - saved >= self.job.run.settings.resources.checkpoint_seconds:
                        self._save()
                        saved = time.monotonic()
        except Interrupted:
            self._save()
            _log.warning("%s: saved at step %d.", self.name, position.step)
            raise
        finally:
            for futures in self.pending.values():
                for future in futures:
                    future.cancel()
        write_arrays(self.folder / WEIGHTS, self.state.best)
        best = self._best()
        curves = {"history": position.history, "trace": position.trace}
        return {"steps": position.step, "best_step": best["step"], "valid": best["valid"], **curves}

    def _begin(self) -> None:
        if (self.folder / CHECKPOINT).exists():
            self.state = load_checkpoint(self.folder / CHECKPOINT, self.job.runtime)
            _log.info("%s: resuming from step %d", self.name, self.state.position.step)
        else:
            self.job.runtime.learners.call(TextLearner.begin, self.training.start)
            if self.training.sampling:
                self.state.in_flight[0] = self._publish()

    def _save(self) -> None:
        with self.job.interrupts.held():
            save_checkpoint(self.folder / CHECKPOINT, self.state, self.job.runtime)
            self.job.run.sync()

    def _publish(self) -> Snapshot:
        return self.job.runtime.learners.call(TextLearner.publish, self.training.parts)

    def _batch(self, step: int) -> list[int]:
        """Return a step's examples. Each epoch is a seeded shuffle, cut into batches of nearly equal size."""
        count = len(self.training.examples)
        batches = math.ceil(count / self.training.schedule.batch_size)
        epoch, at = divmod(step, batches)
        if self._order is None or self._order[0] != epoch:
            self._order = epoch, np.random.default_rng(derive_seed(self.seed, "epoch", epoch)).permutation(count)
        return self._order[1][at * count // batches : (at + 1) * count // batches].tolist()

    def _launch(self, step: int, sampling: Sampling) -> list[Future[Groups]]:
        """Have each chunk of a step's tasks played and then scored, by the weights that the schedule names."""
        job, batch, launched = self.job, self._batch(step), []
        tasks = [sampling.tasks[index] for index in batch[: math.ceil(sampling.share * len(batch))]]
        weights = sampling.fixed | self.state.in_flight[self.overlap.version_for(step)]
        for at in range(0, len(tasks), self.overlap.chunk_size):
            chunk, seed = tasks[at : at + self.overlap.chunk_size], derive_seed(self.seed, step, at)
            played = job.samplers.submit(sampling.play, chunk, seed, weights=weights)
            launched.append(job.rewards.submit(sampling.score, played, weights=weights))
        if sampling.penalised or self.training.schedule.validates_after(step + 1, self.steps):
            return [job.rewards.submit(sampling.reference, scored, weights=weights) for scored in launched]
        return launched

    def _rollouts(self, step: int, sampling: Sampling) -> Groups:
        """Launch the steps within reach of this one, wait for its own episodes, and give them their advantages."""
        for ahead in range(step, min(step + self.overlap.max_staleness + 1, self.steps)):
            self.pending[ahead] = self.pending.get(ahead) or self._launch(ahead, sampling)
        played = [group for future in self.pending.pop(step) for group in future.result()]
        groups = finished(played)
        if failed := [each.notes["failure"] for each in episodes_of(played) if each.ending == FAILED]:
            _log.warning("%s, step %d: left out %d episodes. In one, %s", self.name, step + 1, len(failed), failed[0])
        for each in steps_of(episodes_of(groups)):
            each.version = self.overlap.version_for(step)
        sampling.credit(groups)
        if self.training.schedule.validates_after(step + 1, self.steps):
            write_table(self.folder / "rollouts" / f"step-{step + 1:06}.parquet", as_rows(groups))
        return groups

    def _step(self, log: Log) -> None:
        training, position, runtime = self.training, self.state.position, self.job.runtime
        step, sampling, plan = position.step, training.sampling, runtime.plan
        groups = self._rollouts(step, sampling) if sampling else []
        examples = [training.examples[index] for index in self._batch(step)]
        batch = Batch(examples, groups, step, derive_seed(self.seed, step, "objective"))
        rate, seed = training.schedule.rate(step, self.steps), derive_seed(self.seed, step, "dropout")
        threads = plan.learner_threads if sampling else plan.lone_learner_threads
        with self.job.interrupts.held():
            muon = training.schedule.optimizer == "muon"
            metrics = runtime.learners.call(TextLearner.step, training.objective, batch, rate, seed, threads, muon)
            position.step += 1
            if sampling:
                metrics |= describe(groups)
                oldest = self.overlap.version_for(position.step)
                self.state.in_flight = {at: weights for at, weights in self.state.in_flight.items() if at >= oldest}
                if position.step % self.overlap.publish_every == 0:
                    self.state.in_flight[position.step] = self._publish()
            self._note(metrics, log)

    def _note(self, metrics: Metrics, log: Log) -> None:
        position = self.state.position
        if bad := [name for name, value in metrics.items() if not math.isfinite(value)]:
            position.bad_steps += 1
            cause = f"{', '.join(bad)} not finite"
            if position.bad_steps >= _MOST_BAD_STEPS:
                raise Diverged(f"{cause}, for {_MOST_BAD_STEPS} steps in a row")
            _log.warning("%s, step %d: %s. That update was not applied.", self.name, position.step, cause)
            return
        position.bad_steps = 0
        for name, value in metrics.items():
            total, count = position.sums.get(name, (0.0, 0))
            position.sums[name] = [total + value, count + 1]
        if (self.steps - position.step) % math.ceil(self.steps / _MOST_TRACED_STEPS) == 0:
            position.trace.append({"step": position.step, "train": metrics})
        log({f"train/{name}": value for name, value in metrics.items()}, position.step)

    def _best(self) -> dict[str, Any]:
        return max(self.state.position.history, key=lambda entry: entry["merit"])

    def _validate_if_due(self, log: Log) -> bool:
        """Validate if the schedule says so, and return whether training goes on."""
        position, schedule = self.state.position, self.training.schedule
        history = position.history
        if schedule.validates_after(position.step, self.steps) and not (
            history and history[-1]["step"] == position.step
        ):
            snapshot = self.state.in_flight.get(position.step) or self._publish()
            if not all(np.isfinite(array).all() for array in flatten_snapshot(snapshot).values()):
                raise Diverged("the weights are not finite")
            valid = self.training.validate(snapshot)
            if bad := [name for name, value in valid.items() if not math.isfinite(value)]:
                raise Diverged(f"{', '.join(bad)} not finite on validation")
            with self.job.interrupts.held():
                train = {name: total / count for name, (total, count) in position.sums.items()}
                history.append(
                    {"step": position.step, "merit": self.training.merit(valid), "valid": valid, "train": train}
                )
                position.sums = {}
                if self._best() is history[-1]:
                    self.state.best = {name: array.copy() for name, array in flatten_snapshot(snapshot).items()}
            log({f"valid/{name}": value for name, value in valid.items()}, position.step)
            headline = ", ".join(f"{name} {value:.4g}" for name, value in list(valid.items())[:3])
            _log.info("%s, step %d of %d: %s", self.name, position.step, self.steps, headline)
            if train.get("no_signal", 0) > 0.5:
                _log.warning(
                    "In %.0f%% of the groups all episodes earned the same, which teaches nothing.",
                    100 * train["no_signal"],
                )
            if self.job.observe:
                stage, _, watched = self.job.watched.partition(".valid.")
                if self.name == f"{stage}/agent" and watched not in valid:
                    valid = valid | self.training.more(snapshot)
                self.job.observe(self.name, len(history), valid)
        return not (
            history and schedule.patience and len(history) - 1 - history.index(self._best()) >= schedule.patience
        )
