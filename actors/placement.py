"""How many actors a run gets, and what each reserves. One function serves plain runs and Tune trials."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from rejoinder.actors.settings import ResourceSettings
from rejoinder.errors import RejoinderError

Resources = dict[str, float]

LEARNER_NODE, ROLLOUT_NODE = "learner_node", "rollout_node"
"""Custom resources. Where a cluster's nodes declare them, learners and pool actors go only to those nodes."""

_CPU_SHARES = (1.0, 0.8, 0.6, 0.4, 0.25)
"""The pools and the learner take turns on the cores, so on a small machine each reserves part of one."""
_MOST_THREADS = 16


@dataclass(frozen=True)
class Capacity:
    nodes: Sequence[Resources]
    """Those that are up."""
    spare: Sequence[Resources] = ()
    """Those that the autoscaler may add."""
    cluster: bool = False


@dataclass(frozen=True)
class Plan:
    learners: int
    samplers: int
    reward_actors: int
    learner: Resources
    actor: Resources
    remote_learners: bool
    actor_threads: int
    learner_threads: int
    """While the pools work too."""
    lone_learner_threads: int

    @property
    def device(self) -> str:
        return "cuda" if "GPU" in self.actor else "cpu"

    @property
    def actors_on_a_gpu(self) -> int:
        return min(self.samplers + self.reward_actors, int(1 / self.actor["GPU"]))

    @property
    def bundles(self) -> list[Resources]:
        """The learners' and then the pools'. A learner in the driver's process has a bundle too."""
        return [self.learner] * self.learners + [self.actor] * (self.samplers + self.reward_actors)


def plan(settings: ResourceSettings, capacity: Capacity) -> Plan:
    nodes = [*capacity.nodes, *capacity.spare]
    largest = max(1, int(max(node.get("CPU", 0) for node in nodes)))
    cores = settings.cpus or max(largest, int(_total(capacity.nodes)["CPU"]))
    gpus = settings.gpus
    if gpus is None:
        gpus = int(max(_total(capacity.nodes)["GPU"], min(2, _total(nodes)["GPU"])))
    learner_marks, actor_marks = ({mark: 0.001} if _total(nodes)[mark] else {} for mark in (LEARNER_NODE, ROLLOUT_NODE))
    learner_gpus = _total([node for node in nodes if _holds(node, learner_marks)])["GPU"]
    learners = settings.learners or max(1, int(min(gpus // 2, learner_gpus)))

    if gpus:
        pool_gpus = max(1, gpus - learners)
        samplers = settings.samplers or pool_gpus * (settings.actors_per_gpu - 1)
        reward_actors = settings.reward_actors or pool_gpus
        threads = busy = alone = settings.threads or 1
        each = -(-(samplers + reward_actors) // pool_gpus)
        shared = gpus == 1 and learners == 1
        learner_marks["GPU"] = 0.6 if shared else 1
        actor_marks["GPU"] = int(100 * (0.4 if shared else 0.99) / each) / 100
    else:
        threads = settings.threads or max(1, min(cores, largest) // 16)
        samplers = settings.samplers or max(min(cores // threads, 2), cores // threads // 3, 1)
        reward_actors = settings.reward_actors or max(1, cores // threads // 4)
        busy = settings.threads or max(1, min(cores // 2 // learners, largest, _MOST_THREADS))
        alone = settings.threads or max(1, min(cores // learners, largest, _MOST_THREADS))

    for share in _CPU_SHARES:
        learner = {"CPU": _whole(share * max(busy, 2 * threads)), **learner_marks}
        actor = {"CPU": _whole(share * threads), **actor_marks}
        remote = capacity.cluster or gpus > 0 or learners > 1
        chosen = Plan(learners, samplers, reward_actors, learner, actor, remote, threads, busy, alone)
        if fits(chosen.bundles, nodes) and _total(chosen.bundles)["CPU"] <= (settings.cpus or float("inf")):
            break
    return chosen


def _whole(cpus: float) -> float:
    """Ray takes fractions only below one."""
    return round(cpus, 2) if cpus < 1 else int(cpus)


def _total(bundles: Sequence[Resources]) -> Counter[str]:
    total: Counter[str] = Counter()
    for bundle in bundles:
        total.update(bundle)
    return total


def _holds(free: Resources, bundle: Resources) -> bool:
    return all(free.get(name, 0) >= amount - 1e-9 for name, amount in bundle.items())


def fits(bundles: Sequence[Resources], nodes: Sequence[Resources]) -> bool:
    free = [dict(node) for node in nodes]
    for bundle in bundles:
        node = next((node for node in free if _holds(node, bundle)), None)
        if node is None:
            return False
        for name, amount in bundle.items():
            node[name] -= amount
    return True


def require(bundles: Sequence[Resources], capacity: Capacity) -> None:
    """Fail now, where Ray would wait for ever."""
    nodes = [*capacity.nodes, *capacity.spare]
    if not fits(bundles, nodes):
        names = sorted(_total(bundles))

        def listed(items: Sequence[Resources]) -> str:
            kinds = Counter(", ".join(f"{item.get(name, 0):g} {name}" for name in names) for item in items)
            return "; ".join(f"{count} × ({kind})" for kind, count in kinds.items())

        raise RejoinderError(
            f"This run can never be placed.\n  Needed, for learners and actors: {listed(bundles)}\n"
            f"  Available nodes{', with autoscaling' if capacity.spare else ''}: {listed(nodes)}\n"
            "Ask for less under `resources`: gpus, learners, samplers, reward_actors or threads."
        )
