"""Each stage's figures, for the run's summary. Test turns are measured here and nowhere else."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from rejoinder.recipes.semidqg import few_shot, ranking
from rejoinder.recipes.semidqg.evaluation import Measured, evaluate, evaluate_recall, measure, recall
from rejoinder.recipes.semidqg.simple import FrequentWords, last_utterance
from rejoinder.recipes.semidqg.stages import Model, Stages
from rejoinder.runs.cache import UNHASHED
from rejoinder.runs.files import read_table, write_table
from rejoinder.runs.job import Metrics
from rejoinder.search.recall import open_search, require_titles


class Reports:
    def __init__(self, stages: Stages) -> None:
        self.stages, self.run, settings = stages, stages.job.run, stages.settings.search
        self.search = open_search(settings) if settings.backend else None
        self.search_key = [settings.backend, settings.url, settings.results, self.run.digests.get("search.pages")]
        self.split = "test" if stages.data.test else "valid"
        self.turns = stages.data.test or stages.data.valid
        if self.search:
            require_titles(self.search, self.turns)

    def _measured(self, name: str, inputs: list[Any], compute: Callable[[], Measured]) -> Measured:
        def store(folder: Path) -> Metrics:
            metrics, rows = compute()
            write_table(folder / "turns.parquet", rows)
            return metrics

        task = self.run.task(name, [*inputs, self.run.digests.get(f"data.{self.split}")], store)
        return Measured(task.result, read_table(task.folder / "turns.parquet"))

    def _publish(self, stage: str, splits: dict[str, Metrics], measured: Measured) -> None:
        """Validation figures from training stand, since they are what chose the checkpoint."""
        splits[self.split] = measured.metrics | splits.get(self.split, {})
        places = ({"dialogue": str(t.dialogue), "turn": t.position, "labels": t.queries} for t in self.turns)
        self.run.report(stage, splits, [place | row for place, row in zip(places, measured.rows, strict=True)])

    def _of(self, model: Model) -> Measured:
        stages, search, name = self.stages, self.search, f"{model.task.folder.parent.name}/{model.role}"
        found = self._measured(
            f"{name}_predictions",
            [model.task.key],
            lambda: evaluate(stages.predictor(stages.weights(model), model.role), self.turns),
        )
        if not search or model.role == "ra":
            return found
        return found.joined(
            self._measured(
                f"{name}_recall",
                [model.task.key, self.search_key],
                lambda: evaluate_recall(search, stages.predictor(stages.weights(model)), self.turns, found),
            )
        )

    def stage(self, stage: str, qp: Model, ra: Model | None = None, **figures: Metrics) -> None:
        """RA's metrics start with `ra_`. `figures` are more for a split."""
        splits: dict[str, Metrics] = {split: dict(figures.get(split, {})) for split in ("train", "valid")}
        for prefix, model in [("", qp), *([("ra_", ra)] if ra else [])]:
            trained_here = model.task.folder.parent.name == stage
            splits["train"][f"{prefix}best_step"] = model.task.result["best_step"] if trained_here else 0
            splits["valid"] |= {prefix + name: value for name, value in model.task.result["valid"].items()}
        self._publish(stage, splits, self._of(qp).joined(self._of(ra), "ra_") if ra else self._of(qp))

    def ranking(self, qp: Model, ra: Model) -> None:
        settings = self.stages.settings.reinforce
        inputs = [qp.task.key, ra.task.key, settings.candidates, settings.reward]
        found = self._measured("ranking/orders", inputs, lambda: ranking.analyse(self.stages, self.turns, qp, ra))
        self._publish("ranking", {}, found)

    def simple_queries(self) -> None:
        data = self.stages.data
        ways: dict[str, Any] = {
            "last_utterance": last_utterance,
            "frequent_words": FrequentWords(data.train, data.valid),
        }
        for name, write in ways.items():
            valid, found = (
                measure([*map(write, turns)], [t.queries for t in turns]) for turns in (data.valid, self.turns)
            )
            self._publish(name, {"valid": valid.metrics}, found)

    def few_shot(self) -> None:
        stages, search, settings = self.stages, self.search, self.stages.settings
        model = UNHASHED if settings.few_shot.endpoint else self.run.digests.get("few_shot.model")
        found = self._measured(
            "few_shot/predictions",
            [settings.few_shot, stages.labelled.key, stages.input.query_tokens, model],
            lambda: measure(few_shot.answer(stages, self.turns), [turn.queries for turn in self.turns]),
        )
        if search:
            found = found.joined(recall(search, self.turns, [row["query"] for row in found.rows]))
        self._publish("few_shot", {}, found)
