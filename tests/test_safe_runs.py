"""A run serves no old result as new, loses none of its owner's files, and says what to do when it fails."""

import logging
import shlex
import shutil

import pytest

from rejoinder import RejoinderError
from rejoinder.actors.runtime import open_runtime
from rejoinder.recipes.catalogue import PRESETS, load_settings
from rejoinder.recipes.semidqg import data
from rejoinder.recipes.training import execute
from rejoinder.runs import cache
from rejoinder.runs.files import read_json, write_json
from rejoinder.runs.interrupts import Interrupted
from tests import toys
from tests.conftest import output
from tests.test_storage_faults import interrupt_at

CACHED = toys.STAGE_1 | {"resources.cache_gb": 1}


def exchange(said, reply, **label):
    return [{"role": "user", "content": said}, {"role": "assistant", "content": reply, **label}]


def stopped(toy, out, changes, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(Interrupted):
        interrupt_at(patch, "supervised/qp", 1)
        toy.train(out, changes)


def test_a_run_does_not_resume_from_other_weights(semidqg, tmp_path, monkeypatch):
    changes = CACHED | {"model": str(shutil.copytree(semidqg.settings["model"], tmp_path / "base"))}
    stopped(semidqg, tmp_path / "run", changes, monkeypatch)
    shutil.copy(semidqg.run / "model/model.safetensors", tmp_path / "base")
    with pytest.raises(RejoinderError, match="model: the contents"):
        semidqg.train(tmp_path / "run", changes)


def test_a_stage_that_other_code_began_is_not_cached(semidqg, tmp_path, monkeypatch, caplog):
    stopped(semidqg, tmp_path / "run", CACHED, monkeypatch)
    upgraded = cache.versions() | {"code": "new"}
    monkeypatch.setattr(cache, "versions", lambda: upgraded)
    semidqg.train(tmp_path / "run", CACHED)
    with caplog.at_level(logging.INFO, "rejoinder"):
        semidqg.train(tmp_path / "other", CACHED)
    assert "supervised/ra: taken from the cache" in caplog.messages and "supervised/qp: taken" not in caplog.text


def test_the_code_hash_covers_every_module(monkeypatch):
    read, names = cache.Path.read_bytes, []
    monkeypatch.setattr(cache.Path, "read_bytes", lambda file: names.append(file.name) or read(file))
    cache.versions.__wrapped__()
    assert {"seeds.py", "settings.py", "kernels.py", "muon.py", "estimator.py"} <= set(names)


def test_a_damaged_cache_entry_is_computed_again(semidqg, tmp_path, caplog):
    semidqg.train(tmp_path / "first", CACHED)
    for file in (tmp_path / "cache").rglob("weights.safetensors"):
        whole = file.read_bytes()
        file.write_bytes(whole[: len(whole) // 2].ljust(len(whole), b"\0"))
    semidqg.train(tmp_path / "second", CACHED)
    assert "is damaged, so it is computed again" in caplog.text
    assert toys.same_run(tmp_path / "first", tmp_path / "second")


def test_the_few_shot_baseline_is_cached_by_its_budget(semidqg, tmp_path, caplog):
    changes = CACHED | {"few_shot.model": str(semidqg.run / "model"), "supervised.train_ra": False}
    with caplog.at_level(logging.INFO, "rejoinder"):
        for tokens in (4, 2):
            semidqg.train(tmp_path / str(tokens), changes | {"input.query_tokens": tokens})
    assert "few_shot/predictions: taken from the cache" not in caplog.messages


def test_a_run_goes_on_without_a_cache_that_it_cannot_use(semidqg, write, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("XDG_CACHE_HOME", write("a file, and no folder"))
    assert semidqg.train(tmp_path / "run", CACHED)["finished"]
    assert caplog.text.count("Going on without the cache") == 1


def test_a_model_of_the_users_in_the_way_is_kept(semidqg, tmp_path):
    with pytest.raises(RejoinderError, match="Cannot load"):
        semidqg.train(tmp_path / "run", {"model": str(tmp_path)})
    mine = shutil.copytree(semidqg.run / "model", tmp_path / "run/model")
    with pytest.raises(RejoinderError, match="files of yours"):
        semidqg.train(tmp_path / "run", {"model": str(mine)})
    assert (mine / "model.safetensors").read_bytes() == (semidqg.run / "model/model.safetensors").read_bytes()


@pytest.mark.parametrize("foreign", [{"format": 1}, {"id": 7}, [1]])
def test_another_programs_run_is_left_alone(semidqg, tmp_path, foreign):
    write_json(tmp_path / "run/run.json", foreign)
    with pytest.raises(RejoinderError, match="not made by Rejoinder"):
        semidqg.train(tmp_path / "run")
    assert read_json(tmp_path / "run/run.json") == foreign


def test_a_deleted_model_is_exported_again(semidqg, tmp_path):
    shutil.rmtree(shutil.copytree(semidqg.run, tmp_path / "run") / "model")
    semidqg.train(tmp_path / "run")
    assert toys.same_run(tmp_path / "run", semidqg.run)
    assert "pipeline_tag" not in (tmp_path / "run/model/README.md").read_text()


def test_a_diverged_run_says_what_to_run_and_that_works(weasul, tmp_path):
    brief = {"supervised.max_steps": 8, "user.max_steps": 1, "weak_supervision.enabled": False, "starters": 4}
    with pytest.raises(RejoinderError, match="Training diverged") as caught:
        weasul.train(tmp_path / "run", brief | {"supervised.learning_rate": 10})
    output(*shlex.split(str(caught.value).splitlines()[-1])[1:], "--local")
    assert read_json(tmp_path / "run-2/summary.json")["finished"]


def test_infinite_weights_are_not_exported(semidqg, tmp_path):
    with pytest.raises(RejoinderError, match="not finite"):
        semidqg.train(tmp_path / "run", toys.STAGE_1 | {"supervised": {"max_steps": 1, "learning_rate": 1e39}})
    assert not (tmp_path / "run/model").exists()


def test_a_sweep_sees_at_each_validation_the_figure_that_it_watches(weasul, tmp_path):
    changes = {"supervised.max_steps": 2, "user.max_steps": 1, "weak_supervision.max_steps": 2, "starters": 4}
    settings, seen = load_settings(str(weasul.file), changes), []

    def observe(task, _, metrics):
        seen.extend([task] * ("bleu4" in metrics))

    runtime = open_runtime(settings.resources, local=True)
    execute(settings, str(tmp_path / "run"), lambda: runtime, observe, "weak_supervision.valid.bleu4")
    assert seen == ["weak_supervision/agent"] * 2


def test_no_measured_turn_is_trained_on(tmp_path):
    def file(name, *topics, **label):
        return toys.write_chat(tmp_path / name, [exchange(f"{each}?", f"{each}!", **label) for each in topics])

    files = {"train": file("train", "a", "b", query="q"), "valid": file("valid", "b", "c", query="q")}
    files |= {"test": file("test", "d", query="q"), "unlabeled": file("logs", "C", "d", "e")}
    found = data.read(load_settings("semidqg-cpu", {"data": files}))
    assert [[turn.response for turn in turns] for turns in found[1:]] == [["c!"], ["d!"], ["e!"]]
    with pytest.raises(RejoinderError, match="Every test turn is also in the training data"):
        data.read(load_settings("semidqg-cpu", {"data": files | {"test": files["train"]}}))


def test_unlabelled_turns_still_show_earlier_skips_and_no_query(semidqg, tmp_path):
    logs = toys.write_chat(tmp_path / "a", [[*exchange("a", "b", query=[]), *exchange("c", "d", query="secret")] * 2])
    found = data.read(load_settings(str(semidqg.file), {"data.unlabeled": logs, "input.earlier_skips": 2}))
    last = max(found.unlabelled, key=lambda turn: turn.position).labelled_as(("pseudo",))
    assert [m.queries for m in last.history() if m.role == "assistant"] == [(), ("",), ()]


def test_budgets_come_from_the_data(semidqg, tmp_path):
    query = " ".join(toys.TOPICS * 4)
    file = toys.write_chat(tmp_path / "a", [exchange("so " * 150, "well", query=query)] * 4)
    budgets = dict.fromkeys(("input.source_tokens", "input.query_tokens"))
    semidqg.train(tmp_path / "run", toys.STAGE_1 | budgets | {"data": {"train": file, "valid": file, "test": None}})
    found = read_json(tmp_path / "run/model/rejoinder.json")["input"]
    assert (found["source_tokens"], found["query_tokens"]) == (153, 50)


@pytest.mark.parametrize("preset", [name for name in PRESETS if "semidqg" in name])
def test_the_tricks_for_titles_are_in_no_general_preset(preset):
    settings = load_settings(preset, {})
    used = (
        settings.try_base_forms or settings.reinforce.reward.opening_bonus or settings.reinforce.reward.dialogue_bonus
    )
    assert bool(used) == ("titles" in preset)
