"""The driver's handle on its learners: one in its own process, or an RLlib group of actors."""

import os
import socket
import traceback
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import ray
import torch.distributed as dist
from ray.exceptions import ObjectLostError, OutOfMemoryError, RayActorError, RayError
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.core.learner.learner_group import LearnerGroup
from ray.rllib.core.rl_module.multi_rl_module import MultiRLModuleSpec

from rejoinder.actors.faults import StateLost, fate
from rejoinder.actors.learner import TextLearner
from rejoinder.actors.placement import Plan
from rejoinder.scratch import scratch_folder


class _Config(AlgorithmConfig):
    def get_default_learner_class(self) -> type:
        return TextLearner


class _Failure(NamedTuple):
    error: Exception
    trace: str


def _guarded(learner: TextLearner, call: Callable[[TextLearner], Any]) -> Any:
    """RLlib ends an actor whose call raises, which would make a bug look like a lost machine."""
    try:
        return call(learner)
    except Exception as error:
        return _Failure(error, traceback.format_exc())


def _meet_in_a_file(store: Path) -> AbstractContextManager[Any]:
    """Ray has learners meet at a TCP store that listens on every interface. On one machine, a file does as well."""

    def join(backend: str, world_rank: int, world_size: int, **_: Any) -> None:
        loopback = socket.if_indextoname(1)
        os.environ.update(GLOO_SOCKET_IFNAME=loopback, NCCL_SOCKET_IFNAME=loopback)
        dist.init_process_group(backend, init_method=store.as_uri(), rank=world_rank, world_size=world_size)

    return patch("ray.train.torch.config._setup_torch_process_group", join)


class Learners:
    def __init__(self, plan: Plan, group: Any, cluster: bool, options: dict[str, Any]) -> None:
        """`group` is the run's placement group. `options` go to `TextLearner`."""
        self.remote = plan.remote_learners
        demand = dict(plan.learner)
        config = _Config().learners(
            num_learners=plan.learners if self.remote else 0,
            num_cpus_per_learner=demand.pop("CPU"),
            num_gpus_per_learner=demand.pop("GPU", 0) * self.remote,  # To find a GPU, RLlib would start Ray.
            custom_resources_per_learner=demand,
            learner_config_dict={**options, "device": plan.device},
            add_default_connectors_to_learner_pipeline=False,
        )
        self._scratch = ExitStack()
        with nullcontext() if cluster else _meet_in_a_file(self._scratch.enter_context(scratch_folder()) / "store"):
            try:
                empty = MultiRLModuleSpec(rl_module_specs={})
                self._group = LearnerGroup(config=config, module_spec=empty, placement_group=group)
            except (RayActorError, OutOfMemoryError) as error:
                raise StateLost(f"a learner {fate(error)} as it started") from error
        if self.remote:
            # Its shutdown would remove the placement group, which the pools and a Tune trial live in too.
            self._group._backend_executor._placement_group = None

    def call(self, method: Callable[..., Any], *arguments: Any, first_only: bool = False) -> Any:
        """Run a method of `TextLearner` on every learner, and return the first one's answer."""
        if not self.remote:
            return self._group.foreach_learner(lambda learner: method(learner, *arguments)).result_or_errors[0].get()
        # Not `foreach_learner`, which waits for all: when one learner fails, its peers wait for it without end.
        actors = self._group._workers[:1] if first_only else self._group._workers
        job = partial(_guarded, call=lambda learner: method(learner, *arguments))
        pending = calls = [actor.apply.remote(job) for actor in actors]
        while pending:
            (done,), pending = ray.wait(pending)
            try:
                result = ray.get(done)
            except RayError as error:
                raise StateLost(f"a learner {fate(error)}") from error
            if isinstance(result, _Failure):
                if isinstance(result.error, ObjectLostError | RayActorError) or self._any_dead():
                    raise StateLost("a learner died") from result.error
                result.error.add_note(f"In a learner:\n{result.trace}")
                raise result.error
        return ray.get(calls[0])

    def _any_dead(self) -> bool:
        """A learner's death reaches its peers as a broken connection, sometimes before it reaches the driver."""
        pings = [actor.apply.remote(bool) for actor in self._group._workers]
        try:
            ray.get(ray.wait(pings, num_returns=len(pings), timeout=20)[0])
        except RayError:
            return True
        return False

    def close(self) -> None:
        if self.remote:
            self._group._backend_executor.shutdown(graceful_termination=False)
        self._group.shutdown()
        self._scratch.close()
