"""Running a sweep on Ray Tune, and resuming one."""

import json
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.air.execution._internal.actor_manager import RayActorManager
from ray.exceptions import RayActorError, RayTaskError
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search import BasicVariantGenerator

from rejoinder.actors.cluster import connect, ray_capacity
from rejoinder.actors.faults import fate
from rejoinder.actors.placement import plan, require
from rejoinder.errors import RejoinderError
from rejoinder.recipes.training import read_inputs
from rejoinder.runs import migration
from rejoinder.runs.files import FORMAT, check_format
from rejoinder.runs.folder import locked
from rejoinder.settings import flatten
from rejoinder.sweeps.results import Outcome, ranked, write_results
from rejoinder.sweeps.settings import Range, Sweep
from rejoinder.sweeps.storage import Storage
from rejoinder.sweeps.trial import Setup, run_trial

_TUNE_FOLDER = "tune"
_OPTUNA_CONCURRENT = 4
_log = logging.getLogger(__name__)


def run_sweep(sweep: Sweep, out: str, address: str | None = None) -> list[Outcome]:
    """The trials, best first."""
    settings, storage = sweep.settings(), Storage(out)
    _, digests = read_inputs(settings)
    with locked(storage.local) if storage.local else nullcontext():
        sweep = _adopt(sweep, digests, storage)
        # Tune would save its state only now and then, and warn if told to do it more often.
        os.environ.update(TUNE_GLOBAL_CHECKPOINT_S="2")
        os.environ.update(TUNE_WARN_EXCESSIVE_EXPERIMENT_CHECKPOINT_SYNC_THRESHOLD_S="0")
        with connect(address) as cluster:
            capacity = ray_capacity(cluster)
            chosen = plan(settings.resources, capacity)
            bundles = [{f"node:{ray.util.get_node_ip_address()}": 0.001}, *chosen.bundles]
            require(bundles, capacity)
            environment = {
                name: value for name, value in os.environ.items() if name.startswith(("XDG_", "AWS_", "HF_"))
            }
            setup = Setup(sweep, storage, chosen, cluster, str(Path.cwd()), environment)
            trainable = tune.with_resources(
                tune.with_parameters(run_trial, setup=setup), tune.PlacementGroupFactory(bundles)
            )
            with redirect_stdout(sys.stderr), _lost_trials_fail():  # Tune's banner is not a result.
                _tuner(trainable, sweep, storage).fit()
            outcomes = _outcomes(sweep, storage)
        write_results(sweep, outcomes, storage)
    return outcomes


def _adopt(sweep: Sweep, digests: dict[str, str], storage: Storage) -> Sweep:
    """Record a new sweep, or check that the one to resume is the same. Return the sweep to run."""
    names = storage.names()
    if "sweep.json" in names:
        check_format(record := json.loads(storage.read("sweep.json")), Path(storage.out), "settings")
        resumed = migration.settings_for(sweep.settings(), migration.run_record(record))
        sweep = replace(sweep, fixed=flatten(resumed.model_dump(mode="json")))
        digests = {key: value for key, value in digests.items() if record["settings"].get(key) != sweep.fixed[key]}
    now = {key: value for key, value in sweep.fixed.items() if not key.startswith("resources.")} | digests
    now |= {f"sweep.{key}": value for key, value in sweep.search.model_dump().items()}
    now |= {f"space.{key}": each.model_dump() if isinstance(each, Range) else each for key, each in sweep.space.items()}
    if "sweep.json" in names:
        before = migration.stored_settings(type(resumed), record) | record["settings"]
        keys = record["settings"].keys() | now.keys()
        if changes := [
            f"{key}: {before.get(key)} → {now.get(key)}" for key in sorted(keys) if before.get(key) != now.get(key)
        ]:
            raise RejoinderError(
                "That --out holds another sweep:\n  " + "\n  ".join(changes) + "\nChoose another --out."
            )
    elif names:
        raise RejoinderError(f"{storage.out} is not empty, and is not a sweep. Choose another --out.")
    else:
        storage.write("sweep.json", json.dumps({"format": FORMAT, "settings": now}, indent=2).encode())
    return sweep


@contextmanager
def _lost_trials_fail() -> Iterator[None]:
    """Tune crashes when Ray's memory monitor kills a trial, so tell it that the trial's actor died."""
    on_failure = RayActorManager._actor_task_failed

    def reported(manager: Any, tracked_actor_task: Any, exception: Exception) -> None:
        if not isinstance(exception, RayActorError | RayTaskError):
            _log.warning("A trial %s. Lower sweep.concurrent to run fewer at a time.", fate(exception))
            exception = RayActorError(error_msg=f"the trial {fate(exception)}")
        on_failure(manager, tracked_actor_task, exception)

    RayActorManager._actor_task_failed = reported
    try:
        yield
    finally:
        RayActorManager._actor_task_failed = on_failure


def _domain(dimension: list[Any] | Range, grid: bool) -> Any:
    if isinstance(dimension, list):
        return tune.grid_search(dimension) if grid else tune.choice(dimension)
    if isinstance(dimension.low, int) and isinstance(dimension.high, int):
        return (tune.lograndint if dimension.log else tune.randint)(dimension.low, dimension.high + 1)
    return (tune.loguniform if dimension.log else tune.uniform)(dimension.low, dimension.high)


class _Progress(tune.Callback):
    def on_trial_start(self, iteration: int, trials: list[Any], trial: Any, **_: Any) -> None:
        _log.info("trial %s: %s", trial.trial_id, " ".join(f"{key}={value}" for key, value in trial.config.items()))

    def on_trial_result(self, iteration: int, trials: list[Any], trial: Any, result: dict[str, Any], **_: Any) -> None:
        when = "finished" if result["finished"] else f"validation {result['validation']}"
        _log.info("trial %s, %s: %.4g", trial.trial_id, when, result["score"])


def _tuner(trainable: Any, sweep: Sweep, storage: Storage) -> tune.Tuner:
    search, seed = sweep.search, sweep.settings().seed % 2**32
    space = {key: _domain(dimension, search.search == "grid") for key, dimension in sweep.space.items()}
    saved = f"{storage.root}/{_TUNE_FOLDER}"
    if any(name.startswith("experiment_state") for name in storage.names(_TUNE_FOLDER)):
        # A trial that starts again finds its own run, and resumes that.
        return tune.Tuner.restore(
            saved, trainable, restart_errored=True, param_space=space, storage_filesystem=storage.system
        )
    concurrent = search.concurrent
    if search.search == "optuna":
        import optuna
        from ray.tune.search.optuna import OptunaSearch

        optuna.logging.set_verbosity(logging.ERROR)
        searcher = OptunaSearch(
            sampler=optuna.samplers.TPESampler(seed=seed, n_startup_trials=max(2, search.trials // 4))
        )
        concurrent = concurrent or _OPTUNA_CONCURRENT  # Trials that start together cannot learn from each other.
    else:
        searcher, concurrent = BasicVariantGenerator(random_state=seed, max_concurrent=concurrent or 0), None
    scheduler = ASHAScheduler("validation", max_t=2**20, reduction_factor=search.asha_factor) if search.asha else None
    return tune.Tuner(
        trainable,
        param_space=space,
        tune_config=tune.TuneConfig(
            metric="score",
            mode=sweep.mode,
            search_alg=searcher,
            scheduler=scheduler,
            num_samples=1 if search.search == "grid" else search.trials,
            max_concurrent_trials=concurrent,
            trial_dirname_creator=lambda trial: trial.trial_id,
        ),
        run_config=tune.RunConfig(
            name=_TUNE_FOLDER,
            storage_path=storage.root,
            storage_filesystem=storage.system,
            verbose=0,
            callbacks=[_Progress()],
        ),
    )


def _outcomes(sweep: Sweep, storage: Storage) -> list[Outcome]:
    """Read the trials from Tune's saved state. In what `fit` returns, an interrupted one looks as if it ended."""
    saved = tune.ExperimentAnalysis(f"{storage.root}/{_TUNE_FOLDER}", storage_filesystem=storage.system)
    trials = saved.trials
    if any(not trial.is_finished() for trial in trials) or (
        sweep.search.search != "grid" and len(trials) < sweep.search.trials
    ):
        raise KeyboardInterrupt  # Tune takes Ctrl-C itself: it saves its state and returns.
    outcomes = []
    for trial in trials:
        last = trial.last_result
        status = "failed" if trial.status == trial.ERROR else "finished" if last.get("finished") else "stopped"
        outcomes.append(Outcome(trial.trial_id, status, last.get("score"), trial.config))
    outcomes = ranked(outcomes, sweep.mode)
    if outcomes[0].status != "finished":
        cause = next(
            (getattr(error, "cause", error) for error in tune.ResultGrid(saved).errors), "all were stopped early"
        )
        raise RejoinderError(f"No trial finished: {cause}")
    return outcomes
