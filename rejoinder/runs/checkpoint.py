"""Where a training task stands. One file holds it all, and each save replaces the last."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from rejoinder.actors.learner import TextLearner
from rejoinder.actors.runtime import Runtime
from rejoinder.actors.weights import Arrays, Snapshot, under, with_prefix
from rejoinder.runs import migration
from rejoinder.runs.files import FORMAT, check_format, read_arrays, write_arrays


@dataclass
class Position:
    step: int = 0
    """Steps done."""
    history: list[dict[str, Any]] = field(default_factory=list)
    """For each validation: its `step`, `merit`, `valid` metrics, and mean `train` metrics since the one before."""
    trace: list[dict[str, Any]] = field(default_factory=list)
    """For some steps, evenly spread: the `step` and its `train` metrics."""
    sums: dict[str, list[float]] = field(default_factory=dict)
    """The sum and count of each training metric since the last validation."""
    bad_steps: int = 0
    """Steps in a row with a non-finite loss."""


@dataclass
class State:
    """All that the rest of a task depends on, apart from the learners' own weights and moments."""

    position: Position = field(default_factory=Position)
    in_flight: dict[int, Snapshot] = field(default_factory=dict)
    """The versions that steps to come will sample with."""
    best: Arrays = field(default_factory=dict)


def flatten_snapshot(snapshot: Snapshot) -> Arrays:
    return {
        name: array for part, weights in snapshot.items() for name, array in with_prefix(part, weights.get()).items()
    }


def save_checkpoint(path: Path, state: State, runtime: Runtime) -> None:
    arrays = with_prefix("learner", runtime.learners.call(TextLearner.export))
    arrays |= with_prefix("best", state.best)
    for number, snapshot in state.in_flight.items():
        arrays |= with_prefix(f"version/{number}", flatten_snapshot(snapshot))
    versions = {number: list(snapshot) for number, snapshot in state.in_flight.items()}
    write_arrays(path, arrays, {"format": FORMAT, "position": asdict(state.position), "versions": versions})


def load_checkpoint(path: Path, runtime: Runtime) -> State:
    arrays, notes = read_arrays(path)
    check_format(notes, path)
    runtime.learners.call(
        TextLearner.restore, runtime.version(migration.learner_state(under("learner", arrays), notes))
    )
    in_flight = {
        int(number): {part: runtime.version(under(f"version/{number}/{part}", arrays)) for part in parts}
        for number, parts in notes["versions"].items()
    }
    return State(Position(**notes["position"]), in_flight, under("best", arrays))
