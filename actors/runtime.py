"""The one runtime that both recipes run on.

             weights, version v
        ┌───────────────────────────────────────────────┐
        ▼                                               │
  samplers or simulators ──► reward actors ──► learners ┘

Weights and corpora travel through Ray's object store. With `--local` the same classes are called in this process.
"""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from rejoinder.actors.cluster import connect, local_capacity, ray_capacity
from rejoinder.actors.placement import Plan, plan, require
from rejoinder.actors.pool import Pool, RayPool
from rejoinder.actors.settings import ResourceSettings
from rejoinder.actors.sharing import Shared, SharedFolder
from rejoinder.actors.weights import Arrays, Version
from rejoinder.actors.worker import Seat, Worker

if TYPE_CHECKING:
    from rejoinder.actors.learner import Build
    from rejoinder.actors.learners import Learners

T = TypeVar("T")

_log = logging.getLogger(__name__)


class Pools(NamedTuple):
    samplers: Pool
    rewards: Pool


class Runtime:
    def __init__(self, settings: ResourceSettings, plan: Plan, group: Any = None, cluster: bool = False) -> None:
        """`group` is the placement group whose last bundles are the plan's, or None for `--local`."""
        self.settings, self.plan, self.group, self.cluster = settings, plan, group, cluster
        self.on_ray = group is not None
        self._pools: list[Pool] = []
        self._learners: Learners | None = None

    def share(self, value: T) -> Shared[T]:
        return Shared(value, self.on_ray)

    def share_folder(self, path: Path) -> SharedFolder:
        return SharedFolder(path, travels=self.cluster)

    def version(self, arrays: Arrays) -> Version:
        return Version(arrays, self.on_ray)

    def start_pools(self, sampler: tuple[Any, ...], reward_actor: tuple[Any, ...], precision: str) -> Pools:
        """Each of the first two is a worker's class and its arguments."""
        seat = Seat(self.plan.device, self.plan.actor_threads, precision)
        rewards = self.plan.reward_actors
        self._pools = [
            self._pool(sampler[0], (seat, *sampler[1:]), range(-rewards - self.plan.samplers, -rewards)),
            self._pool(reward_actor[0], (seat, *reward_actor[1:]), range(-rewards, 0)),
        ]
        return Pools(*self._pools)

    def _pool(self, kind: type[Worker], arguments: tuple[Any, ...], bundles: range) -> Pool:
        if not self.on_ray:
            return Pool(kind, *arguments)
        from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

        demand = dict(self.plan.actor)
        common = {"num_cpus": demand.pop("CPU"), "num_gpus": demand.pop("GPU", 0), "resources": demand}
        places = [PlacementGroupSchedulingStrategy(self.group, self.group.bundle_count + at) for at in bundles]
        options = [{**common, "scheduling_strategy": place} for place in places]
        return RayPool(kind, *arguments, options=options, patience=self.settings.chunk_seconds)

    def train_with(self, build: "Build", precision: str, seed: int) -> None:
        """Say what the learners hold. They start when they are first needed."""
        self._learner_options = {
            "build": build,
            "precision": precision,
            "seed": seed,
            "on_ray": self.on_ray,
            "micro_batch_tokens": self.settings.micro_batch_tokens,
        }

    @property
    def learners(self) -> "Learners":
        from rejoinder.actors.learners import Learners

        self._learners = self._learners or Learners(self.plan, self.group, self.cluster, self._learner_options)
        return self._learners

    def drop_learners(self) -> None:
        if self._learners:
            self._learners.close()
        self._learners = None

    def close(self) -> None:
        for pool in self._pools:
            pool.close()
        self.drop_learners()


@contextmanager
def open_runtime(settings: ResourceSettings, local: bool = False, address: str | None = None) -> Iterator[Runtime]:
    with ExitStack() as stack:
        if local:
            alone = plan(settings.model_copy(update={"learners": 1}), local_capacity())
            runtime = Runtime(settings, replace(alone, remote_learners=False))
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
