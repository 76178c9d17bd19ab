"""The RLlib learners that every recipe trains with: one in the driver's process, or a group of actors."""

import logging
import math
import os
import socket
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np
import ray
import torch
import torch.distributed as dist
from ray.exceptions import ObjectLostError, RayError, RayTaskError
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.core.learner.torch.torch_learner import TorchLearner
from ray.rllib.core.rl_module.multi_rl_module import MultiRLModule, MultiRLModuleSpec
from ray.rllib.core.rl_module.torch import TorchRLModule
from torch import nn

from rejoinder.actors.faults import StateLost, fate
from rejoinder.actors.muon import muon_step
from rejoinder.actors.sharding import everywhere, fill, gathered, is_sharded, shard
from rejoinder.actors.weights import Arrays, Version, as_tensor, load_weights, under, weights_of, with_prefix
from rejoinder.actors.worker import Part, Worker
from rejoinder.errors import RejoinderError
from rejoinder.policies.engine.kernels import autocast
from rejoinder.policies.engine.memory import place, recompute_activations
from rejoinder.policies.losses import Batch, Objective, Update, accumulate
from rejoinder.scratch import scratch_folder
from rejoinder.seeds import derive_seed

_MAX_GRADIENT_NORM = 1.0
_MICRO_BATCH_TOKENS = {"cpu": 4096, "cuda": 32768}


class LearnerSetup(NamedTuple):
    parts: dict[str, Part]
    precision: str
    seed: int
    device: str
    on_ray: bool
    micro_batch_tokens: int | None
    recompute: bool
    sharded: bool
    """Whether several learners share out the models that say they are `shardable`."""


class _Model(TorchRLModule):
    """One of a recipe's models, as RLlib holds it."""

    def setup(self) -> None:
        self.model = self.model_config["model"]


class TextLearner(TorchLearner):
    """RLlib keeps its modules and optimizers, and the step is our own.

    RLlib's `update` takes batches of timesteps, averages the learners' means, and neither accumulates gradients nor
    casts to bf16. Here every learner sees the whole batch and does its share of it, and the gradients are summed.
    """

    def __init__(self, setup: LearnerSetup, rank: int = 0, ranks: int = 1) -> None:
        logging.getLogger("ray._common.deprecation").setLevel(logging.ERROR)  # RLlib warns of its own old names.
        super().__init__(
            config=AlgorithmConfig().learners(add_default_connectors_to_learner_pipeline=False),
            module_spec=MultiRLModuleSpec(rl_module_specs={}),
        )
        self.setup, self.rank, self.ranks = setup, rank, ranks
        self.max_tokens = setup.micro_batch_tokens or _MICRO_BATCH_TOKENS[setup.device]

    def meeting_place(self) -> str:
        with socket.create_server((host := ray.util.get_node_ip_address(), 0)) as free:
            return f"tcp://{host}:{free.getsockname()[1]}"

    def join(self, address: str) -> None:
        if address.startswith("file:"):
            os.environ.update(dict.fromkeys(("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"), socket.if_indextoname(1)))
        backend = "nccl" if self.setup.device == "cuda" else "gloo"
        dist.init_process_group(backend, init_method=address, rank=self.rank, world_size=self.ranks)

    def _make_module(self) -> MultiRLModule:
        self._device, self._builder = torch.device(self.setup.device), Worker()
        torch.manual_seed(self.setup.seed)
        self.parts = {name: self._placed(self._builder.get(part)) for name, part in self.setup.parts.items()}
        self.initial = {name: Version(weights_of(each, whole=False), on_ray=False) for name, each in self.parts.items()}
        modules = MultiRLModule(rl_module_specs={})
        for name, model in self.parts.items():
            if next(model.parameters(), None) is not None:
                modules.add_module(name, _Model(model_config={"model": model}))
        return modules

    def _placed(self, model: Any) -> Any:
        if self.setup.sharded and self.ranks > 1 and getattr(model, "shardable", False):
            shard(model.model, self._device, self.setup.precision)
        if self.setup.recompute:
            recompute_activations(model)
        return place(model, self._device, self.setup.precision).eval()

    def compute_loss_for_module(self, **_: Any) -> None:
        raise NotImplementedError("RLlib's `update` is not used: `step` takes its losses from an objective.")

    def configure_optimizers_for_module(self, module_id: str, config: Any = None) -> None:
        parameters = list(self.parts[module_id].parameters())
        self.register_optimizer(
            module_id=module_id, optimizer=torch.optim.Adam(parameters, fused=True), params=parameters
        )

    def begin(self, start: Mapping[str, Version]) -> None:
        """Start a new task from these weights, and from the initial ones for other models."""
        for name, model in self.parts.items():
            load_weights(model, start.get(name, self.initial[name]).get())
        for name in self.module.keys():  # noqa: SIM118 (not a dict)
            self.get_optimizer(name).state.clear()

    def publish(self, names: list[str]) -> dict[str, Version]:
        wanted = [name for name in names if self.rank == 0 or is_sharded(self.parts[name])]
        return {name: Version(weights_of(self.parts[name]), self.setup.on_ray) for name in wanted}

    def export(self) -> Arrays:
        """Return all that a checkpoint needs, as arrays. RLlib's own checkpoints are pickles."""
        arrays: Arrays = {}
        for name, model in self.parts.items():
            arrays |= with_prefix(f"weights/{name}", weights_of(model))
        for name in self.module.keys():  # noqa: SIM118
            state = self.get_optimizer(name).state
            for key, parameter in self.parts[name].named_parameters():
                moments = {moment: gathered(value).cpu().numpy() for moment, value in state.get(parameter, {}).items()}
                arrays |= with_prefix(f"adam/{name}/{key}", moments)
        return arrays if self.rank == 0 else {}

    @torch.no_grad()
    def restore(self, saved: Version) -> None:
        arrays = saved.get()
        for name, model in self.parts.items():
            load_weights(model, under(f"weights/{name}", arrays))
        for name in self.module.keys():  # noqa: SIM118
            state = self.get_optimizer(name).state
            state.clear()
            for key, parameter in self.parts[name].named_parameters():
                for moment, array in under(f"adam/{name}/{key}", arrays).items():
                    empty = torch.empty((), device=self._device) if moment == "step" else torch.empty_like(parameter)
                    state[parameter][moment] = fill(empty, as_tensor(array))

    def step(
        self, objective: Objective, batch: Batch, rate: float, seed: int, threads: int, muon: bool = False
    ) -> dict[str, float]:
        """One training step, at `rate` times each update's learning rate."""
        torch.set_num_threads(threads)
        metrics: dict[str, float] = {}
        for number, update in enumerate(objective(batch, self.parts)):
            model, optimizer = self.parts[update.part], self.get_optimizer(update.part)
            losses = self._gradient(update, derive_seed(seed, number))
            if self.ranks > 1:
                losses = self._sum_over_learners(model, losses)
            gradients = [each.grad for each in model.parameters() if each.grad is not None]
            norm = float(everywhere(nn.utils.get_total_norm(gradients)))
            metrics |= {**update.metrics, **losses, f"{update.part}_gradient_norm": norm}
            if math.isfinite(norm + sum(losses.values())):
                optimizer.param_groups[0]["lr"] = rate * update.learning_rate
                scale = max(1.0, norm / _MAX_GRADIENT_NORM)
                if muon:
                    with autocast(self.setup.precision, self._device):
                        muon_step(model, optimizer.state, rate * update.learning_rate, scale)
                if is_sharded(model):
                    torch._foreach_div_(gradients, scale)
                else:  # The fused step divides as it goes, which clips without another pass over the gradients.
                    optimizer.grad_scale = torch.tensor(scale, device=self._device)
                optimizer.step()
            model.zero_grad()
        return metrics

    def _gradient(self, update: Update, seed: int) -> dict[str, float]:
        model = self.parts[update.part]
        share = self.rank, self.ranks, (sharded := is_sharded(model))
        while True:
            try:
                losses = accumulate(model, update.terms, self.max_tokens, self.setup.precision, seed, *share)
                return {name: float(loss) for name, loss in losses.items()}
            except torch.OutOfMemoryError:
                if sharded:  # The other learners are in the middle of the same pass, so it cannot begin again.
                    raise RejoinderError(
                        f"A learner ran out of memory with {self.max_tokens} tokens in a pass. Run the same command "
                        "with a smaller resources.micro_batch_tokens, or with resources.recompute=true."
                    ) from None
                if self.max_tokens <= min(min(term.sizes, default=1) for term in update.terms):
                    raise RejoinderError(
                        "A single example does not fit the learner's memory. Try resources.recompute=true, a smaller "
                        "model or shorter inputs."
                    ) from None
            self.max_tokens //= 2
            torch.cuda.empty_cache()

    def _sum_over_learners(self, model: nn.Module, losses: dict[str, float]) -> dict[str, float]:
        parameters = list(model.parameters())
        shares: list[Any] = [None] * self.ranks
        dist.all_gather_object(shares, (losses, [parameter.grad is not None for parameter in parameters]))
        used = [p for p, anywhere in zip(parameters, np.any([has for _, has in shares], 0), strict=True) if anywhere]
        if used and not is_sharded(model):  # FSDP has summed those already.
            flat = torch.cat([(torch.zeros_like(p) if p.grad is None else p.grad).flatten() for p in used])
            dist.all_reduce(flat)
            for parameter, gradient in zip(used, flat.split([p.numel() for p in used]), strict=True):
                parameter.grad = gradient.view_as(parameter)
        return {name: sum(other.get(name, 0.0) for other, _ in shares) for each, _ in shares for name in each}


class Learners:
    """The driver's handle on its learners."""

    def __init__(self, setup: LearnerSetup, places: Sequence[dict[str, Any]], cluster: bool) -> None:
        """There is an actor for each of `places`, which are Ray's options. With none, the learner lives here."""
        self._local, self._scratch = None if places else TextLearner(setup), ExitStack()
        self.actors = [
            ray.remote(TextLearner).options(**each).remote(setup, at, len(places)) for at, each in enumerate(places)
        ]
        try:
            if len(places) > 1:  # torch's TCP store listens on every interface. On one machine, a file does as well.
                file = (self._scratch.enter_context(scratch_folder()) / "store").as_uri()
                self.call(TextLearner.join, self.call(TextLearner.meeting_place, first_only=True) if cluster else file)
            self.call(TextLearner.build)
        except BaseException:
            self.close()
            raise

    def call(self, method: Callable[..., Any], *arguments: Any, first_only: bool = False) -> Any:
        """Run a method of `TextLearner` on every learner, and return the first one's answer."""
        if self._local:
            return method(self._local, *arguments)
        pending = calls = [actor.apply.remote(method, *arguments) for actor in self.actors[: 1 if first_only else None]]
        while pending:  # One at a time, because the peers of a learner that has failed wait for it without end.
            (done,), pending = ray.wait(pending)
            try:
                ray.get(done)
            except RayTaskError as error:
                if isinstance(error.cause, ObjectLostError) or self._any_dead():
                    raise StateLost("a learner died") from error
                raise error.cause if isinstance(error.cause, RejoinderError) else error from None
            except RayError as error:
                raise StateLost(f"a learner {fate(error)}") from error
        return ray.get(calls[0])

    def _any_dead(self) -> bool:
        """A learner's death reaches its peers as a broken connection, sometimes before it reaches the driver."""
        pings = [actor.apply.remote(bool) for actor in self.actors]
        try:
            ray.get(ray.wait(pings, num_returns=len(pings), timeout=20)[0])
        except RayError:
            return True
        return False

    def close(self) -> None:
        for actor in self.actors:
            ray.kill(actor)
        self._scratch.close()
