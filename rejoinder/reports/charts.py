"""Small charts, as SVG that goes straight into a page and takes its text colour."""

import io
from collections.abc import Callable, Sequence
from typing import Any

from markupsafe import Markup

Points = Sequence[tuple[float, float]]

COLOURS = ("#2a6fb0", "#d9822b", "#3d9960", "#a04ba8", "#c23b3b", "#777777")
_MOST_MARKERS = 20
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "rejoinder",
    "font.size": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    **dict.fromkeys(("text.color", "axes.labelcolor", "axes.edgecolor", "xtick.color", "ytick.color"), "#010203"),
}


def _chart(unit: str, draw: Callable[[Any], None]) -> Markup:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    with rc_context(_STYLE):  # type: ignore[arg-type]
        figure, picture = Figure((3.3, 1.9)), io.StringIO()
        axes = figure.add_axes((0.16, 0.22, 0.8, 0.73), xlabel=unit)
        axes.locator_params(nbins=4)
        draw(axes)
        figure.savefig(
            picture, format="svg", transparent=True, metadata=dict.fromkeys(("Date", "Creator", "Type", "Format"))
        )
    text = picture.getvalue()
    return Markup(text[text.index("<svg") :].replace("#010203", "currentColor"))


def curves(series: Sequence[Points]) -> Markup:
    """Draw figures against training steps, in the order of `COLOURS`."""

    def draw(axes: Any) -> None:
        axes.locator_params("x", integer=True)
        for at, points in enumerate(series):
            marker = "o" if len(points) <= _MOST_MARKERS else None
            axes.plot(*zip(*points, strict=True), color=COLOURS[at % len(COLOURS)], marker=marker, ms=3, lw=1.2)

    return _chart("step", draw)


def histogram(unit: str, counts: Sequence[int], threshold: float | None) -> Markup:
    """Draw counts in equal bins from 0 to 1."""

    def draw(axes: Any) -> None:
        axes.bar(
            [at / len(counts) for at in range(len(counts))], counts, 0.9 / len(counts), align="edge", color=COLOURS[0]
        )
        if threshold is not None:
            axes.axvline(threshold, color=COLOURS[1])

    return _chart(unit, draw)
