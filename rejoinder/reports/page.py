"""`report.html`: one page that needs no other file and runs no script."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from rejoinder.errors import RejoinderError
from rejoinder.reports import sections
from rejoinder.reports.markup import Html, table, tag
from rejoinder.reports.summary import Cells
from rejoinder.runs.files import replacing
from rejoinder.settings import flatten

_HEAD = Html("""<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
:root { color-scheme: light dark; font: 15px/1.4 system-ui, sans-serif }
body { max-width: 70rem; margin: 2rem auto; padding: 0 1rem }
h2 { margin-top: 2.2rem; border-bottom: 1px solid #8884 }
.wide { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .3rem .9rem .3rem 0; text-align: left; vertical-align: top; border-bottom: 1px solid #8883 }
td p { margin: 0 0 .25rem }
.charts { display: flex; flex-wrap: wrap; gap: 1rem }
figure { margin: 0; width: 21rem; font-size: .85rem }
figcaption { font-weight: 600 }
svg text { font-size: 11px; fill: currentColor }
meter { width: 12rem }
</style>""")


def _of_one(run: sections.Record) -> Iterator[Html]:
    yield from sections.retrieval(run)
    yield from sections.stages(run)
    yield from sections.learning_curves([run])
    for section in (sections.pseudo_labels, sections.rollouts, sections.times):
        yield from section(run)


def _of_several(runs: Sequence[sections.Record], comparison: Sequence[Cells]) -> Iterator[Html]:
    for title, headings, rows in comparison:
        yield from (tag("h2", title), table(headings, rows))
    settings = [flatten(run.settings) for run in runs]
    keys = [key for key in settings[0] if all(key in each for each in settings)]
    differing = [[key, *(str(each[key]) for each in settings)] for key in keys]
    yield tag("h2", "Settings that differ")
    yield table(["setting", *(str(run.folder) for run in runs)], (row for row in differing if len(set(row[1:])) > 1))
    yield from sections.learning_curves(runs)
    for run in runs:
        yield tag("details", tag("summary", f"All of {run.folder}"), *_of_one(run))


def write_report(file: Path, folders: Sequence[Path], comparison: Sequence[Cells] = ()) -> None:
    for folder in folders:
        if not (folder / "summary.json").exists():
            raise RejoinderError(f"{folder} holds no run that has finished a stage.")
    if file.is_file() and b"<title>Rejoinder: " not in file.read_bytes():
        raise RejoinderError(f"{file} is not a report of Rejoinder's. Move it, or choose another --out.")
    runs = [sections.Record(folder) for folder in folders]
    title = "Rejoinder: " + ", ".join(folder.resolve().name for folder in folders)
    body = tag("body", tag("h1", title), *(_of_one(runs[0]) if len(runs) == 1 else _of_several(runs, comparison)))
    with replacing(file) as draft:
        draft.write_text(
            "<!doctype html>\n" + tag("html", tag("head", _HEAD, tag("title", title)), body, lang="en"), "utf-8"
        )
