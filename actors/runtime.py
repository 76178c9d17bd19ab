"""The one runtime that every recipe runs on.

             weights, version v
        ┌───────────────────────────────────────────────┐
        ▼                                               │
     samplers ─────────► reward actors ─────► learners ─┘

Weights and corpora travel through Ray's object store. With `--local` the same functions are called in this process.
"""

import logging
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from rejoinder.actors.cluster import connect, local_capacity, ray_capacity
from rejoinder.actors.placement import Plan, plan, require
from rejoinder.actors.pool import Pool, RayPool
from rejoinder.actors.settings import ResourceSettings
from rejoinder.actors.sharing import Shared, SharedFolder
from rejoinder.actors.weights import Arrays, Version
from rejoinder.actors.worker import Compute, Part, RewardActor, Sampler, Worker
from rejoinder.user_code import MODULES

if TYPE_CHECKING:
    from rejoinder.actors.learner import Learners

T = TypeVar("T")

_log = logging.getLogger(__name__)


class Runtime:
    def __init__(self, settings: ResourceSettings, plan: Plan, group: Any = None, cluster: bool = False) -> None:
        """`group` is the placement group whose last bundles are the plan's, or None for `--local`."""
        self.settings, self.plan, self.group, self.cluster = settings, plan, group, cluster
        self.on_ray = group is not None
        self.pools: list[Pool] = []
        self._learners: Learners | None = None

    def share(self, value: T) -> Shared[T]:
        return Shared(value, self.on_ray)

    def share_folder(self, path: Path) -> SharedFolder:
        return SharedFolder(path, travels=self.cluster)

    def version(self, arrays: Arrays) -> Version:
        return Version(arrays, self.on_ray)

    def start_pools(self, precision: str) -> list[Pool]:
        """Return the samplers and the reward actors."""
        plan, compute = self.plan, Compute(self.plan.device, self.plan.actor_threads, precision)
        if not self.on_ray:
            return [Pool(Worker(compute))] * 2
        from ray import cloudpickle

        for name in [name for name in sys.modules if name in MODULES]:
            cloudpickle.register_pickle_by_value(sys.modules[name])
        places, patience = self._places()[plan.learners :], self.settings.chunk_seconds
        self.pools = [
            RayPool(Sampler, compute, options=places[: plan.samplers], patience=patience),
            RayPool(RewardActor, compute, options=places[plan.samplers :], patience=patience),
        ]
        return self.pools

    def _places(self) -> list[dict[str, Any]]:
        """Return Ray's options for an actor in each of the plan's bundles."""
        from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

        bundles = [dict(bundle) for bundle in self.plan.bundles]
        return [
            {"num_cpus": each.pop("CPU"), "num_gpus": each.pop("GPU", 0), "resources": each}
            | {"scheduling_strategy": PlacementGroupSchedulingStrategy(self.group, at)}
            for at, each in enumerate(bundles, self.group.bundle_count - len(bundles))
        ]

    def train_with(self, parts: dict[str, Part], precision: str, seed: int, shardable: bool = False) -> None:
        """Say which models the learners hold. They start when they are first needed.

        `shardable` promises that each loss makes one forward pass, and that nothing else reads the weights.
        """
        own = self.settings
        memory = own.micro_batch_tokens, own.recompute, own.shard and shardable
        self._training = parts, precision, seed, self.plan.device, self.on_ray, *memory

    @property
    def learners(self) -> "Learners":
        from rejoinder.actors.learner import Learners, LearnerSetup

        if not self._learners:
            places = self._places()[: self.plan.learners] if self.plan.remote_learners else []
            self._learners = Learners(LearnerSetup(*self._training), places, self.cluster)
        return self._learners

    def drop_learners(self) -> None:
        if self._learners:
            self._learners.close()
        self._learners = None

    def close(self) -> None:
        for pool in self.pools:
            pool.close()
        self.drop_learners()


def local_runtime(settings: ResourceSettings) -> Runtime:
    """Return a runtime whose one learner and one worker live in this process."""
    alone = plan(settings.model_copy(update={"learners": 1}), local_capacity())
    return Runtime(settings, replace(alone, remote_learners=False))


@contextmanager
def open_runtime(settings: ResourceSettings, local: bool = False, address: str | None = None) -> Iterator[Runtime]:
    with ExitStack() as stack:
        if local:
            runtime = local_runtime(settings)
        else:
            cluster = stack.enter_context(connect(address))
            capacity = ray_capacity(cluster)
            chosen = plan(settings, capacity)
            require(chosen.bundles, capacity)
            runtime = Runtime(settings, chosen, stack.enter_context(_placement_group(chosen)), cluster)
        stack.callback(runtime.close)
        yield runtime


@contextmanager
def _placement_group(chosen: Plan) -> Iterator[Any]:
    from ray.util import placement_group, remove_placement_group

    group = placement_group(chosen.bundles)
    try:
        while not group.wait(15):
            _log.warning("Waiting for nodes to come up, or for other jobs to free them. Needed: %s", chosen.bundles)
        yield group
    finally:
        remove_placement_group(group)
