"""SemiDQG's baselines and scenarios, and the tables that compare them."""

import json
import re

import numpy as np
import pyarrow.parquet as pq
import pytest
import yaml

from rejoinder.data.records import Message, Turn
from rejoinder.experiments.plan import PLANS
from rejoinder.experiments.running import Experiment
from rejoinder.recipes.catalogue import load_settings
from rejoinder.recipes.semidqg import data
from rejoinder.recipes.semidqg.simple import FrequentWords
from rejoinder.reports.statistics import paired_interval
from tests import toys
from tests.conftest import output

BRIEF = {"supervised.epochs": 2, "pseudo_label.epochs": 1, "pseudo_label.train_ra": False, "reinforce.enabled": False}
BRIEF["supervised.validations"] = 1  # So early, checkpoints tie on validation, and the first writes no words.
STAGE_1 = {"supervised.max_steps": 1, "pseudo_label.enabled": False, "reinforce.enabled": False}


@pytest.mark.parametrize("plan", PLANS)
def test_every_experiments_runs_have_valid_settings(plan, tmp_path):
    assert Experiment(plan, {}, [], tmp_path).runs


def test_an_experiment_shares_stage_1_and_tabulates_its_seeds(semidqg, tmp_path):
    runs = {
        "distilled": {},
        "joint": {"pseudo_label": {"teacher": "qp", "scenario": "joint", "select": "qp_probability", "share": 0.25}},
        "scratch": {"pseudo_label": {"scenario": "scratch", "select": "qp_probability"}, "ranking_analysis": True},
    }
    rows = [
        {"name": "Stage | 1", "run": "distilled", "stage": "supervised", "x": 1, "quoted": [1.5]},
        {"name": "Theirs"},
    ]
    rows += [{"name": name, "run": name, "stage": "pseudo_label", "x": 2} for name in runs]
    table = {"title": "T", "figures": {"F1": "test.f1"}, "quoted": ["F1"], "x": "Stage", "rows": rows}
    (plan := tmp_path / "plan.yaml").write_text(
        yaml.safe_dump({"preset": str(semidqg.file), "runs": runs, "tables": {"t": table}})
    )
    settings, out = [f"{key}={value}" for key, value in BRIEF.items()], tmp_path / "out"
    text = output("experiment", plan, *settings, "resources.cache_gb=1", "--out", out, "--seeds", "0,1", "--local")

    def result(run, task, seed=0):
        return json.loads((out / run / f"seed-{seed}/stages/{task}/result.json").read_text())

    assert result("joint", "supervised/qp") == result("scratch", "supervised/qp") != result("joint", "supervised/qp", 1)
    labels = {
        run: pq.read_table(out / run / "seed-0/stages/pseudo_label/selection/pseudo_labels.parquet").to_pylist()
        for run in runs
    }
    kept = {run: sum(row["kept"] for row in rows) for run, rows in labels.items()}
    assert 48 <= kept["joint"] < 96 <= kept["scratch"] < kept["distilled"]
    assert all(row["query"] == row["qp_queries"][0] for row in labels["joint"])
    assert result("joint", "pseudo_label/qp")["result"]["steps"] == -(-(192 + kept["joint"]) // 16)
    orders = result("scratch", "ranking/orders")["result"]
    assert orders["gold_f1"] >= max(orders["ra_f1"], orders["qp_f1"])

    f1 = [
        [result("distilled", f"{stage}/qp_predictions", seed)["result"]["f1"] for seed in (0, 1)]
        for stage in ("supervised", "pseudo_label")
    ]
    cells = re.search(r"distilled \| 2 \| (\S+) ± (\S+) \| (\S+) \[(\S+), (\S+)\]", text).groups()
    mean, spread, gain, low, high = map(float, cells)
    assert (mean, spread, gain) == pytest.approx(
        (np.mean(f1[1]), np.std(f1[1], ddof=1), np.mean(f1[1]) - np.mean(f1[0])), abs=0.051
    )
    assert low <= gain <= high and "Stage \\| 1" in text and "quoted only" in text and "| 1.50 |" in text
    assert output("tables", out) == text and (out / "t.png").exists()
    assert "2 seeds" in output(
        "train", semidqg.file, *settings, "--seeds", "0,1", "--out", out / "distilled", "--local"
    )


def test_the_interval_resamples_dialogues_and_not_turns():
    differences = np.random.default_rng(0).normal(1, 1, 100)
    alone = paired_interval(differences, range(100))
    assert alone == pytest.approx(differences.mean() + np.array([-1, 1]) * 0.196 * differences.std(), abs=0.02)
    assert paired_interval(differences.repeat(9), np.arange(100).repeat(9)) == pytest.approx(alone)


def test_few_labels_and_a_held_out_validation_set():
    def read(seed):
        changes = {"data.labelled_turns": 20, "data.valid": None, "data.unlabeled": None, "seed": seed}
        return data.read(load_settings("semidqg-demo", changes))

    found = read(0)
    train, valid, unlabelled = (
        {(t.dialogue, t.position) for t in turns} for turns in (found.train, found.valid, found.unlabelled)
    )
    assert len(train) == 20 and valid and unlabelled and not train & unlabelled
    assert not {dialogue for dialogue, _ in valid} & {dialogue for dialogue, _ in train | unlabelled}
    assert all(message.queries is None for turn in found.unlabelled for message in turn.messages)
    assert found == read(0) and found.train != read(1).train


def test_few_shot_at_an_endpoint(semidqg, serve, tmp_path, monkeypatch):
    prompts = []

    def answer(request):
        assert (request.path, request.headers["Authorization"]) == ("/v1/chat/completions", "Bearer secret")
        prompts.append(prompt := json.loads(request.body)["messages"][0]["content"])
        topic = toys.TOPICS[toys.ALIASES.index(prompt.split()[-2])]
        return 200, {"choices": [{"message": {"content": f' "{topic}"\nBecause they like it.'}}]}

    monkeypatch.setenv("REJOINDER_API_KEY", "secret")
    few_shot = {"model": "oracle", "endpoint": f"{serve(answer)}/v1/", "examples": 8}
    assert semidqg.train(tmp_path / "run", STAGE_1 | {"few_shot": few_shot})["stages"]["few_shot"]["test"]["f1"] == 100
    assert len(prompts) == 24 and all(each.count("\nquery:") == 9 and "is great" not in each for each in prompts)
    assert not any(b"secret" in file.read_bytes() for file in (tmp_path / "run").rglob("*") if file.is_file())


def test_few_shot_on_a_local_model(semidqg, tmp_path):
    semidqg.train(tmp_path / "run", STAGE_1 | {"few_shot.model": str(semidqg.run / "model")})
    rows = pq.read_table(tmp_path / "run/predictions/few_shot.parquet").to_pylist()
    assert len(rows) == 24 and all(set(row["query"].split()) & set(toys.TOPICS) for row in rows)


def test_counting_words_finds_the_topic_in_the_form_that_validation_wants():
    def turn(topic, label):
        texts = [f"i really like {topic}", "really, do you", f"really, what do {topic} eat"]
        said = [Message(("user", "assistant")[at % 2], text) for at, text in enumerate(texts)]
        return Turn(topic, 3, "", (*said, Message("assistant", "mice", (label,))))

    train = [turn(topic, "") for topic in ("cats", "dogs", "bats")]
    assert FrequentWords(train, [turn("owls", "owl")])(turn("snakes", "")) == "snake"
    assert FrequentWords(train, [turn("owls", "owls")])(turn("snakes", "")) == "snakes"
