"""Where a task's figures are logged: TensorBoard, and any trackers that the settings name."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from pathlib import Path

from rejoinder.errors import RejoinderError

Log = Callable[[Mapping[str, float], int], None]
"""Takes figures and their step."""


def require_trackers(trackers: Sequence[str]) -> None:
    for name in trackers:
        if not find_spec(name):
            raise RejoinderError(f"resources.trackers names {name}, so run `pip install {name}`.")


@contextmanager
def open_log(folder: Path, first_step: int, trackers: Sequence[str], run: str, task: str) -> Iterator[Log]:
    """Yield a function that logs a task's figures.

    Each task is a run of its own in a tracker, whose client reads its usual environment variables.
    """
    from tensorboardX import SummaryWriter

    with ExitStack() as stack:
        board = stack.enter_context(SummaryWriter(str(folder), purge_step=first_step))
        others: list[Callable[..., object]] = []
        if "wandb" in trackers:
            import wandb

            others.append(stack.enter_context(wandb.init(group=run, name=f"{run}/{task}")).log)
        if "mlflow" in trackers:
            import mlflow

            stack.enter_context(mlflow.start_run(run_name=f"{run}/{task}", tags={"run": run}))
            others.append(mlflow.log_metrics)

        def log(figures: Mapping[str, float], step: int) -> None:
            for name, value in figures.items():
                board.add_scalar(name, value, step)
            for other in others:
                other(dict(figures), step=step)

        yield log
