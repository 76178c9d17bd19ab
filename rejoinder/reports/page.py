"""`report.html`: one page that needs no other file and runs no script."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from rejoinder.data.words import plain
from rejoinder.errors import RejoinderError
from rejoinder.reports import charts
from rejoinder.reports.record import EXAMPLES, Record
from rejoinder.reports.summary import Cells, cell, stage_table
from rejoinder.reports.verdict import verdict
from rejoinder.runs.files import replacing
from rejoinder.settings import flatten


def _shown(value: Any) -> str:
    return value if isinstance(value, Markup) else plain(cell(value))


def _curves(runs: Sequence[Record]) -> dict[str, Markup]:
    own = [dict(run.curves()) for run in runs]
    titles = dict.fromkeys(title for each in own for title in each)
    return {title: charts.curves([each.get(title, []) for each in own]) for title in titles}


def _differing_settings(runs: Sequence[Record]) -> list[list[str]]:
    settings = [flatten(run.settings) for run in runs]
    keys = [key for key in settings[0] if all(key in each for each in settings)]
    rows = ([key, *(str(each[key]) for each in settings)] for key in keys)
    return [row for row in rows if len(set(row[1:])) > 1]


def write_report(file: Path, folders: Sequence[Path], comparison: Sequence[Cells] = ()) -> None:
    for folder in folders:
        if not (folder / "summary.json").exists():
            raise RejoinderError(f"{folder} holds no run that has finished a stage.")
    if file.is_file() and b"<title>Rejoinder: " not in file.read_bytes():
        raise RejoinderError(f"{file} is not a report of Rejoinder's. Move it, or choose another --out.")
    runs, loader = [Record(folder) for folder in folders], PackageLoader(__package__, "")
    jinja = Environment(loader=loader, autoescape=True, finalize=_shown, undefined=StrictUndefined, trim_blocks=True)
    page = jinja.get_template("report.html.jinja").render(
        title="Rejoinder: " + ", ".join(folder.resolve().name for folder in folders),
        runs=runs,
        comparison=comparison,
        differing=_differing_settings(runs),
        curves=_curves(runs),
        charts=charts,
        examples=EXAMPLES,
        verdict=verdict,
        stage_table=stage_table,
    )
    with replacing(file) as draft:
        draft.write_text(page, "utf-8")
