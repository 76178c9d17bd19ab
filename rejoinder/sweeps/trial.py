"""One trial: a whole run of the recipe, with its own actors inside the placement group that Tune made for it."""

import os
from contextlib import closing
from functools import reduce
from operator import getitem
from typing import Any, NamedTuple

from ray import tune
from ray.util import get_current_placement_group

from rejoinder.actors.placement import Plan
from rejoinder.actors.runtime import Runtime
from rejoinder.recipes.training import execute
from rejoinder.sweeps.settings import Sweep
from rejoinder.sweeps.storage import Storage

_TRAINED = ("qp", "agent")


class Setup(NamedTuple):
    sweep: Sweep
    storage: Storage
    plan: Plan
    cluster: bool
    working_folder: str
    environment: dict[str, str]


def run_trial(choice: dict[str, Any], setup: Setup) -> None:
    """Train one trial. It runs on the driver's node, where the data, the models and the cache are."""
    os.chdir(setup.working_folder)
    os.environ.update(setup.environment)
    settings, metric = setup.sweep.settings(choice), setup.sweep.search.metric
    stage, _, name = metric.split(".")
    latest = 0

    def observe(task: str, validation: int, metrics: dict[str, float]) -> None:
        nonlocal latest
        if task in (f"{stage}/{model}" for model in _TRAINED) and name in metrics:
            latest = validation
            tune.report({"score": metrics[name], "validation": validation, "finished": False})

    def open_runtime() -> closing[Runtime]:
        return closing(Runtime(settings.resources, setup.plan, get_current_placement_group(), setup.cluster))

    out = setup.storage.address(f"trials/{tune.get_context().get_trial_id()}")
    summary = execute(settings, out, open_runtime, observe, metric if setup.sweep.search.asha else "")
    tune.report(
        {"score": reduce(getitem, metric.split("."), summary["stages"]), "validation": latest, "finished": True}
    )
