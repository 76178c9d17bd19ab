"""Whole runs of the toy tasks, in this process."""

import json
import logging
import shutil

import pyarrow.parquet as pq
import pytest
import ray
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

import rejoinder
from rejoinder import RejoinderError
from rejoinder.data.reading import read_labelled
from rejoinder.recipes.weasul.data import read_conversations
from rejoinder.runs.files import read_json
from tests import toys


def test_local_starts_no_ray(toy, tmp_path, monkeypatch):
    """A run that did start Ray would have stopped it again by its end, so the start itself is watched for."""
    monkeypatch.setattr(ray, "init", lambda *_, **__: pytest.fail("Ray was started."))
    toy.train(run := toy.up_to_the_last_task(tmp_path / "run"))
    assert not ray.is_initialized() and toys.same_run(run, toy.run)
    with pytest.raises(pytest.fail.Exception, match="Ray was started"):
        toy.train(tmp_path / "other", local=False)


def test_stages_1_and_2_learn(semidqg):
    supervised, pseudo_label = (semidqg.stages[stage]["valid"] for stage in ("supervised", "pseudo_label"))
    assert supervised["ra_f1"] > 90 > 50 > supervised["f1"]
    assert pseudo_label["f1"] > supervised["f1"] + 25


@pytest.mark.parametrize(
    "changes",
    [{}, {"reinforce.update": "expectation", "reinforce.reward.kind": "probability", "reinforce.refresh": False}],
)
def test_stage_3_learns(semidqg, tmp_path, changes):
    longer = {"reinforce.search": "beam", "reinforce.candidates": 6, "reinforce.epochs": 20, "overlap.chunk_size": 32}
    stages = semidqg.train(tmp_path / "run", longer | {"reinforce.learning_rate": 3e-3} | changes)["stages"]
    assert stages["reinforce"]["valid"]["f1"] > stages["pseudo_label"]["valid"]["f1"] + 10


def test_the_low_resource_form_restarts_and_selects_by_sentence_vectors(semidqg, weasul, tmp_path):
    changes = {"scenario": "low_resource", "similarity": "sbert", "threshold": 1, "queries": 2}
    changes = {f"pseudo_label.{key}": value for key, value in changes.items()}
    changes |= {"pseudo_label.sentence_encoder": weasul.settings["sentence_encoder"], "reinforce.enabled": False}
    summary = semidqg.train(tmp_path / "run", changes)
    stage = tmp_path / "run/stages/pseudo_label"
    rows = pq.read_table(stage / "selection/pseudo_labels.parquet").to_pylist()
    assert all(row["kept"] == (row["query"] in row["qp_queries"]) for row in rows)
    assert 0 < summary["stages"]["pseudo_label"]["train"]["kept"] == sum(row["kept"] for row in rows) < len(rows)
    steps = [json.loads((stage / name / "result.json").read_text())["result"]["steps"] for name in ("restart/qp", "qp")]
    assert steps == [2 * -(-sum(row["kept"] for row in rows) // 16), 6 * 12]


def test_a_stage_that_does_harm_hands_on_what_it_was_given(semidqg, tmp_path):
    stages = semidqg.train(tmp_path / "run", {"keep_better": True, "reinforce.learning_rate": 5})["stages"]
    assert stages["reinforce"]["valid"]["f1"] == stages["pseudo_label"]["valid"]["f1"]
    assert stages["reinforce"]["train"]["best_step"] == 0


def test_an_agent_past_the_perplexity_tolerance_is_drawn_back(weasul, tmp_path):
    weak = {"policy_weight": 30, "validations": 1, "perplexity_tolerance": 0.02}
    changes = {"keep_better": True, "weak_supervision": weak, "self_play.common_words": []}
    stages = weasul.train(tmp_path / "run", changes)["stages"]
    before, after = (stages[name]["valid"] for name in ("supervised", "weak_supervision"))
    trained = read_json(tmp_path / "run/stages/weak_supervision/agent/result.json")["result"]["valid"]
    assert after["perplexity"] <= 1.02 * before["perplexity"] < trained["perplexity"]
    assert 0 < stages["weak_supervision"]["train"]["change_kept"] < 1 and after["reward"] > before["reward"]


@pytest.mark.parametrize("label", ["owl", "owls"])
def test_base_forms_are_taught_only_where_validation_wants_them(semidqg, tmp_path, monkeypatch, label):
    monkeypatch.setattr("rejoinder.recipes.semidqg.stages.check_tokenizer", lambda *_: None)  # The toy lacks "owl".
    reply = {"role": "assistant", "content": "owls is great owl", "query": label}
    file = toys.write_chat(tmp_path / "a.jsonl", [[{"role": "user", "content": "i like hoots"}, reply]] * 4)
    changes = {"data": {"valid": file, "unlabeled": file}, "try_base_forms": True, "supervised.validations": 1}
    semidqg.train(tmp_path / "run", changes)
    rows = pq.read_table(tmp_path / "run/stages/pseudo_label/selection/pseudo_labels.parquet")
    assert set(rows["query"].to_pylist()) == {label}


def test_keeping_nothing_is_said(semidqg, tmp_path, caplog, monkeypatch):
    monkeypatch.setattr("rejoinder.rewards.similarity.unigram_f1", lambda *_: 0.25)
    changes = {"pseudo_label.threshold": 1, "supervised.epochs": 2, "reinforce.enabled": False}
    with caplog.at_level(logging.WARNING):
        stages = semidqg.train(tmp_path / "run", changes)["stages"]
    assert "No pseudo query reached" in caplog.text and "0.2+: " in caplog.text
    assert stages["pseudo_label"]["valid"] == stages["supervised"]["valid"]


def test_the_export_gives_the_same_queries_in_plain_transformers(semidqg):
    model, tokenizer = (kind.from_pretrained(semidqg.run / "model") for kind in (AutoModelForSeq2SeqLM, AutoTokenizer))
    turns, producer = read_labelled(semidqg.settings["data.test"]), rejoinder.QueryProducer.load(semidqg.run)
    inputs = tokenizer(
        [f"context: user: {turn.history()[0].content}" for turn in turns], padding=True, return_tensors="pt"
    )
    expected = tokenizer.batch_decode(model.generate(**inputs), skip_special_tokens=True)
    assert producer.for_turns(turns) == [[query] for query in expected]
    assert producer.query([{"role": "user", "content": turns[0].history()[0].content}]) == expected[0]
    assert producer.evaluate(turns)["f1"] == semidqg.stages["reinforce"]["test"]["f1"]


def test_weasul_learns_in_both_stages(weasul, tmp_path):
    supervised, weak = (weasul.stages[stage] for stage in ("supervised", "weak_supervision"))
    assert supervised["valid"]["perplexity"] < 4
    assert supervised["valid"]["corrupt_low_share"] > supervised["valid"]["human_low_share"] + 0.3
    assert all(weak["train"][f"{name}_share"] > 0 for name in ("low", "high", "very_high"))
    assert min(weak["train"]["very_high_reward"], weak["train"]["high_reward"]) > weak["train"]["low_reward"]
    assert weak["valid"]["g_auc_random"] > 0.7 and weak["valid"]["auc_random"] > 0.7
    control = weasul.train(tmp_path / "run", {"weak_supervision.policy_weight": 0})["stages"]["weak_supervision"]
    faults = [stage["valid"]["dull_or_repeated"] for stage in (weak, supervised, control)]
    assert faults[0] < 0.7 * min(faults[1:])


def test_the_papers_forms_and_pretraining_run(weasul, tmp_path):
    literal = {"weak_supervision.returns": {"entropy": 1, "kl": 0, "baseline": False}, "self_play.samples": 0}
    literal |= {"quality": {"calibrate": False, "copy_negatives": False}, "weak_supervision.select": "perplexity"}
    literal |= {"weak_supervision": {"estimator_log_z": False, "estimator_penalty": 0, "user_ewc": 0.4}}
    literal |= {"weak_supervision.actions": "sentence", "weak_supervision.corrupted_pairs": False}
    literal |= {"user.from_agent": False, "supervised.both_speakers": False, "weak_supervision.max_steps": 6}
    literal |= {"data.pretrain": weasul.settings["data.train"], "pretrain": {"epochs": 5, "learning_rate": 1e-2}}
    stages = weasul.train(tmp_path / "run", literal | {"supervised.max_steps": 1})["stages"]
    assert stages["supervised"]["valid"]["perplexity"] < 20  # One step from scratch would leave it in the hundreds.
    assert (tmp_path / "run/stages/supervised/pretrain_user/result.json").exists()
    history = read_json(tmp_path / "run/stages/weak_supervision/agent/result.json")["result"]["history"]
    assert history[-1]["train"]["user_ewc"] > 0


def test_an_exported_agent_measures_as_its_run_did(weasul):
    agent = rejoinder.Agent.load(weasul.run / "model")
    found = agent.evaluate(read_conversations(weasul.settings["data.test"]))
    assert found == pytest.approx({name: weasul.stages["weak_supervision"]["test"][name] for name in found}, rel=1e-4)
    assert isinstance(agent.reply([{"role": "user", "content": "i like tea"}]), str)


def test_runs_share_stages_through_the_cache(toy, tmp_path, caplog):
    last = "reinforce" if toy.settings["recipe"] == "semidqg" else "weak_supervision"
    toy.train(tmp_path / "first", {"resources.cache_gb": 1, f"{last}.max_steps": 2})
    with caplog.at_level(logging.INFO, "rejoinder"):
        toy.train(tmp_path / "second", {"resources.cache_gb": 1})
    trained = {line.split(",")[0] for line in caplog.messages if ", step " in line}
    assert len(trained) == 1 and trained.pop().startswith(last)
    assert toys.same_run(tmp_path / "second", toy.run)


def test_another_temperature_shares_the_supervised_training_and_nothing_that_samples(weasul, tmp_path, caplog):
    brief = {"resources.cache_gb": 1, "supervised.max_steps": 4, "weak_supervision.max_steps": 1, "starters": 8}
    weasul.train(tmp_path / "first", brief)
    with caplog.at_level(logging.INFO, "rejoinder"):
        weasul.train(tmp_path / "second", brief | {"agent.temperature": 0.5})
    cached = {line.split(":")[0] for line in caplog.messages if "from the cache" in line}
    assert {"supervised/agent", "supervised/user"} <= cached
    assert not cached & {"supervised/valid", "weak_supervision/agent"}


def test_a_resume_may_change_resources_and_move_files_but_nothing_else(semidqg, tmp_path):
    moved = shutil.copy(semidqg.settings["data.train"], tmp_path / "moved.jsonl")
    assert semidqg.train(semidqg.run, {"resources.samplers": 5, "data.train": str(moved)})["finished"]
    with pytest.raises(RejoinderError, match=r"seed: 0 → 1(.|\n)*data.train: the contents"):
        semidqg.train(semidqg.run, {"seed": 1, "data.train": semidqg.settings["data.valid"]})


def test_a_folder_of_other_things_is_left_alone(semidqg, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(RejoinderError, match="not empty"):
        semidqg.train(tmp_path)


def test_nothing_stored_is_pickled(toy):
    suffixes = {file.suffix for file in toy.run.rglob("*") if file.is_file() and not file.name.startswith("events.")}
    assert suffixes <= {"", ".html", ".md", ".json", ".yaml", ".safetensors", ".parquet"}
    assert list(toy.run.rglob("rollouts/*.parquet")) and list(toy.run.rglob("events.out.tfevents*"))
    assert not list(toy.run.rglob("checkpoint*"))
