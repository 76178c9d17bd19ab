from pathlib import Path

import pytest
import yaml

from rejoinder import RejoinderError
from rejoinder.recipes.catalogue import PRESETS, RECIPES, load_settings
from rejoinder.runs.settings import Overlap, Schedule
from rejoinder.settings import describe, parse_overrides
from rejoinder.sweeps.settings import load_sweep
from tests.conftest import output

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("preset", PRESETS)
def test_every_preset_loads(preset):
    assert preset.startswith(load_settings(preset, {}).recipe)


@pytest.mark.parametrize("file", sorted((ROOT / "tune_configs").glob("*.yaml")), ids=lambda file: file.stem)
def test_every_sweep_loads(file):
    assert load_sweep(str(file), {}).space


def test_a_sweep_can_maximise_the_users_reward():
    own = {"sweep.metric": "reinforce.valid.custom_reward", "custom_reward.function": "mine.py:brief"}
    assert load_sweep(str(ROOT / "tune_configs/demo.yaml"), own).mode == "max"


def test_the_margin_sweep_is_the_papers_grid():
    values = load_sweep(str(ROOT / "tune_configs/weasul-margin.yaml"), {}).space["quality.margin"]
    assert values == [hundredths / 100 for hundredths in range(40, 71, 2)]


@pytest.mark.parametrize("schema", [recipe.settings for recipe in RECIPES.values()])
def test_every_setting_is_documented(schema):
    assert [key for key, meaning in describe(schema) if not meaning] == []


def test_overrides_take_their_settings_type():
    arguments = ["supervised.learning_rate=1e-5", "data.train=007", "supervised.max_steps=null", "keep_better=no"]
    settings = load_settings("semidqg-cpu", parse_overrides(arguments))
    assert (settings.supervised.learning_rate, settings.data.train) == (1e-5, "007")
    assert (settings.supervised.max_steps, settings.keep_better) == (None, False)


def test_one_change_leaves_the_rest_of_its_group():
    plain, changed = (load_settings("weasul-cpu", changes).user for changes in ({}, {"user.epochs": 3}))
    assert changed == plain.model_copy(update={"epochs": 3})


@pytest.mark.parametrize(
    ("preset", "changes", "message"),
    [
        ("semidqg-cpu", {"data.unlabelled": "x"}, "Did you mean data.unlabeled"),
        ("semidqg-cpu", {"threshold": 1}, "Did you mean pseudo_label.threshold"),
        ("semidqg-cpu", {"precision": "fp16"}, "precision.*'bf16'"),
        ("semidqg-cpu", {"reinforce.learning_rate": "nan"}, "reinforce.learning_rate"),
        ("weasul-cpu", {"agent.heads": 7}, "multiple of heads"),
        ("weasul-cpu", {"self_play.samples": 1}, "at least 2"),
        ("semidqg-cp", {}, "Did you mean semidqg-cpu"),
    ],
)
def test_mistakes(preset, changes, message):
    with pytest.raises(RejoinderError, match=message):
        load_settings(preset, changes)


def test_a_group_given_twice_in_yaml_is_refused(tmp_path):
    (tmp_path / "a.yaml").write_text("preset: semidqg-cpu\ndata: {train: a}\ndata: {valid: b}\n")
    with pytest.raises(RejoinderError, match="`data` is given twice"):
        load_settings(str(tmp_path / "a.yaml"), {})


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"sweep.metric": "reinforce.test.f1"}, "Test data never chooses"),
        ({"space.reinforce.candidates": [3, 1]}, "reinforce.candidates"),
        ({"space.resources.samplers": [1, 2]}, "same in every trial"),
        ({"sweep.metric": "reinforce.valid.custom_reward"}, r"must be one of .*reinforce\.valid\.rougeL\. Test"),
        ({"sweep.trails": 3}, "trials"),
    ],
)
def test_a_bad_sweep_fails_before_any_trial(changes, message):
    with pytest.raises(RejoinderError, match=message):
        load_sweep(str(ROOT / "tune_configs/demo.yaml"), changes)


def test_schedule():
    schedule = Schedule(epochs=2, batch_size=4, warmup=0.2, validations=3)
    assert schedule.steps(18) == 10
    assert [schedule.rate(step, 10) for step in (0, 1, 2, 9)] == pytest.approx([1 / 3, 2 / 3, 1, 1 / 8])
    assert [done for done in range(11) if schedule.validates_after(done, 10)] == [4, 7, 10]


def test_weight_versions_follow_a_fixed_schedule():
    assert [Overlap(max_staleness=0).version_for(step) for step in range(4)] == [0, 1, 2, 3]
    assert [Overlap(max_staleness=1, publish_every=2).version_for(step) for step in range(7)] == [0, 0, 0, 2, 2, 4, 4]


@pytest.mark.parametrize("preset", ["semidqg-rag-cpu", "weasul-lora-cpu", "agent-cpu"])
def test_a_dozen_main_settings_are_listed_first(preset):
    main = output("settings", preset).split("\n## ")[0]
    assert len(keys := yaml.safe_load(main)) == 12 and "data.train" in keys
