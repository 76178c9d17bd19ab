"""Commands that train."""

import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

from rejoinder.cli.options import Address, Local, Overrides, Preset
from rejoinder.cli.results import print_tables
from rejoinder.errors import RejoinderError
from rejoinder.runs.interrupts import Interrupted


@contextmanager
def _resumable() -> Iterator[None]:
    try:
        yield
    except Interrupted as stop:
        print("Stopped. The same command resumes the run.", file=sys.stderr)
        raise typer.Exit(128 + stop.number) from None


@_resumable()
def train(
    preset: Preset,
    out: Annotated[str, typer.Option(help="The run's folder, or an s3:// address.")],
    overrides: Overrides = None,
    seeds: Annotated[str | None, typer.Option(help="Such as 0,1,2: a run for each, and their mean and spread.")] = None,
    local: Local = False,
    address: Address = None,
) -> None:
    """Train a query producer or a dialogue agent. The same command resumes a run."""
    from rejoinder import display
    from rejoinder.experiments import running
    from rejoinder.recipes.catalogue import find_recipe, load_settings
    from rejoinder.recipes.training import train_with
    from rejoinder.settings import parse_overrides

    resolved = load_settings(preset, parse_overrides(overrides or []))
    if seeds:
        running.run_seeds(resolved, running.parse_seeds(seeds), running.folder_for_runs(out), local, address)
        return print_tables([out])
    display.print_summary(train_with(resolved, out, local, address))
    if "://" not in out:
        print(f"The model is in {out}/model, and its report in {out}/report.html.", file=sys.stderr)
        if command := find_recipe(resolved.recipe).command:
            print(f"Next: rejoinder {command} {shlex.quote(out)} DATA", file=sys.stderr)


@_resumable()
def experiment(
    plan: Annotated[
        str, typer.Argument(metavar="NAME_OR_YAML", help="Such as semidqg, semidqg-low-resource or weasul.")
    ],
    out: Annotated[str, typer.Option(help="A folder for the runs.")],
    overrides: Overrides = None,
    table: Annotated[list[str] | None, typer.Option(help="Only the runs of this table. May be repeated.")] = None,
    seeds: Annotated[str, typer.Option(help="Such as 0,1,2.")] = "0",
    local: Local = False,
    address: Address = None,
) -> None:
    """Make the runs behind a paper's tables, and print the tables. The same command resumes."""
    from rejoinder.experiments import running
    from rejoinder.settings import parse_overrides

    folder, numbers = running.folder_for_runs(out), running.parse_seeds(seeds)
    running.Experiment(plan, parse_overrides(overrides or []), table or [], folder).run(numbers, local, address)
    print_tables([out], table or [])


def tune(
    file: Annotated[str, typer.Argument(metavar="SWEEP_YAML", help="Such as tune_configs/demo.yaml.")],
    out: Annotated[str, typer.Option(help="The sweep's folder, or an s3:// address.")],
    overrides: Overrides = None,
    address: Address = None,
) -> None:
    """Search for the best settings. The same command resumes a sweep."""
    from rejoinder import display
    from rejoinder.settings import parse_overrides
    from rejoinder.sweeps.settings import load_sweep

    sweep = load_sweep(file, parse_overrides(overrides or []))
    from rejoinder.sweeps.results import table
    from rejoinder.sweeps.search import run_sweep

    outcomes = run_sweep(sweep, out, address)
    display.print_table(*table(sweep, outcomes))
    print(f"In {out}: results.csv, results.png, and best.yaml for `rejoinder train`.", file=sys.stderr)
    print(f"The best trial's run is trials/{outcomes[0].trial}.", file=sys.stderr)
    if failed := sum(outcome.status == "failed" for outcome in outcomes):
        raise RejoinderError(f"{failed} of {len(outcomes)} trials failed. The same command tries them again.")


def settings(preset: Preset, overrides: Overrides = None) -> None:
    """List every setting, with its value and what it does. The dozen that most users touch come first."""
    import json

    from rejoinder.recipes.catalogue import find_recipe, load_settings
    from rejoinder.settings import flatten, grouped, parse_overrides

    resolved = load_settings(preset, parse_overrides(overrides or []))
    values = flatten(resolved.model_dump(mode="json"))
    for heading, group in grouped(type(resolved), find_recipe(resolved.recipe).main_settings).items():
        print(f"## {heading}\n")
        for key, meaning in group.items():
            print(f"# {meaning}\n{key}: {json.dumps(values[key], ensure_ascii=False)}")
        print()


def demo(out: Annotated[str, typer.Option(help="A folder for the runs.")] = "runs/demo") -> None:
    """Train a query producer and an assistant on the bundled sample, and show what they learned."""
    from rejoinder.demo import run_demo

    run_demo(out)
