"""An experiment's file: the runs to make, and the tables to make of them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from pydantic import NonNegativeInt, PositiveInt, ValidationError, model_validator

from rejoinder.errors import RejoinderError
from rejoinder.settings import Settings, read_yaml

PLANS = {path.stem: path for path in sorted((Path(__file__).parent / "plans").glob("*.yaml"))}


class Row(Settings):
    name: str
    run: str | None = None
    """None for a row that is only quoted."""
    stage: str = ""
    prefix: str = ""
    """Of its metrics' names, such as `ra_`."""
    against: PositiveInt = 1
    """The row that it is compared with, counted from 1."""
    versus: str | None = None
    """The run whose agent this one's meets before the judge, for figures such as `judge.win`."""
    x: float | None = None
    quoted: tuple[float | None, ...] = ()


class Table(Settings):
    title: str
    figures: dict[str, str]
    """Headings, with the `SPLIT.METRIC` under each. Rows are compared by the first."""
    quoted: tuple[str, ...] = ()
    """Headings of the figures that a paper gives."""
    x: str | None = None
    """What the rows' `x` is. With it, the first figure is also drawn, as a curve for each name."""
    differences: bool = True
    """Whether the rows are compared."""
    examples: NonNegativeInt = 0
    """Also show this many conversations, picked at random, of the first row that was judged."""
    rows: tuple[Row, ...]

    @model_validator(mode="after")
    def _refers_to_what_is_there(self) -> Self:
        if any(row.against > len(self.rows) or len(row.quoted) > len(self.quoted) for row in self.rows):
            raise ValueError("a row is against one that is not there, or quotes more figures than there are headings")
        if not all("." in name for name in self.figures.values()):
            raise ValueError("a figure is SPLIT.METRIC, such as test.f1")
        return self


class Plan(Settings):
    preset: str
    seed_setting: str = "seed"
    """What `--seeds` sets."""
    runs: dict[str, dict[str, Any]]
    """Each folder's name, and how its settings differ from the preset's."""
    tables: dict[str, Table]

    def rows(self, tables: Sequence[str] = ()) -> list[Row]:
        """Return the rows of these tables, or of all the tables if none is named."""
        return [row for name in tables or self.tables for row in self.tables[name].rows]

    @model_validator(mode="after")
    def _rows_name_runs(self) -> Self:
        if unknown := {name for row in self.rows() for name in (row.run, row.versus)} - {None, *self.runs}:
            raise ValueError(f"no run is called {unknown.pop()}")
        return self


def load_plan(source: str) -> tuple[Plan, Path]:
    """Return a plan, and the folder in which a file that it names as a preset is looked for."""
    path = PLANS.get(source) or Path(source).expanduser()
    if not path.is_file():
        raise RejoinderError(f"`{source}` is neither a file nor one of the experiments {', '.join(PLANS)}.")
    try:
        return Plan.model_validate(read_yaml(path)), path.parent
    except ValidationError as error:
        problem = error.errors()[0]
        raise RejoinderError(f"{source}: {'.'.join(map(str, problem['loc']))}: {problem['msg']}") from None
