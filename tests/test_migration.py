"""What format 1 stored opens whole. A run is made today, and its files are cut back to what that format had."""

import shutil

import pytest
import yaml

import rejoinder
from rejoinder.policies.settings import InputSettings
from rejoinder.recipes.exports import find_export
from rejoinder.runs.files import read_json, write_json, write_table
from rejoinder.runs.interrupts import Interrupted
from rejoinder.runs.migration import learner_state
from rejoinder.settings import flatten, nest
from tests import toys
from tests.conftest import output
from tests.test_storage_faults import interrupt_at

LATER = ("input.message_tokens", "input.ends_with", "data.drop_leaks", "search.contact", "few_shot.endpoint_tokens")
LATER += (
    "self_play.share",
    "self_play.common_words",
    "agent.user_prompt",
    "user.user_prompt",
    "weak_supervision.estimator_log_z",
    "weak_supervision.user_ewc",
)


def without_later(tree):
    return nest({key: value for key, value in flatten(tree).items() if key not in LATER})


def as_format_1(run):
    record = read_json(run / "run.json")
    settings = without_later(record["settings"])
    files = {key: digest for key, digest in record["data"].items() if key.startswith("data.")}
    write_json(run / "run.json", {"format": 1, "settings": settings, "data": files, "versions": record["versions"]})
    (run / "settings.yaml").write_text(yaml.safe_dump(settings))
    for file in run.rglob("result.json"):
        write_json(file, {key: value for key, value in read_json(file).items() if key != "sums"})
    write_json(run / "summary.json", {k: v for k, v in read_json(run / "summary.json").items() if k != "headlines"})
    for file in run.rglob("begun.json"):
        file.unlink()
    for file in run.glob("model/rejoinder.json"):
        write_json(file, without_later(read_json(file)) | {"format": 1})
    return run


def test_an_earlier_model_reads_its_input_as_it_learned_to(semidqg, tmp_path):
    run = as_format_1(shutil.copytree(semidqg.run, tmp_path / "run"))
    settings = InputSettings(**find_export(run)[1]["input"])
    assert (settings.message_tokens, settings.ends_with) == (None, "eos")
    messages = [{"role": "user", "content": "i like rooks"}]
    assert len({rejoinder.QueryProducer.load(each).query(messages) for each in (run, semidqg.run)}) == 1


def test_an_earlier_run_resumes_again_and_again_from_the_file_that_began_it(toy, tmp_path, monkeypatch):
    if toy.settings["recipe"] == "weasul":  # It should end as today's run does under the earlier rule for dull replies.
        toy = toy._replace(run=tmp_path / "undisturbed")
        toy.train(toy.run, {"self_play.common_words": []})
    task, run = toy.last_task, toy.up_to_the_last_task(tmp_path / "run")
    file = shutil.copy(as_format_1(run) / "settings.yaml", tmp_path / "old.yaml")
    with monkeypatch.context() as patch, pytest.raises(Interrupted):
        interrupt_at(patch, task, 2)
        rejoinder.train(file, out=run, local=True)
    assert rejoinder.train(file, out=run, local=True)["stages"] == toy.stages
    assert toys.same_run(run, toy.run) and read_json(run / "run.json")["format"] == 2


def test_an_earlier_runs_report_shows_its_figures_and_its_rollouts(toy, tmp_path):
    run = as_format_1(shutil.copytree(toy.run, tmp_path / "run"))
    query = {"dialogue": "0", "turn": 1, "response": "so", "query": "an old output", "logprob": -1.0, "cut_off": False}
    reply = {"conversation": 0, "reply": "an old output", "spoken": True, "ending": "dull", "category": "low"}
    for file in run.rglob("rollouts/*.parquet"):
        write_table(
            file, [(query if toy.settings["recipe"] == "semidqg" else reply) | {"history": ["tea"], "reward": 0.5}]
        )
    output("report", run)
    assert "an old output" in (run / "report.html").read_text() and "bleu" in output("tables", run)


def test_an_earlier_user_gets_no_prompt_that_it_did_not_learn_with(weasul, tmp_path):
    run = as_format_1(shutil.copytree(weasul.run, tmp_path / "run"))
    assert find_export(run)[1]["user"]["user_prompt"] is None is not find_export(weasul.run)[1]["user"]["user_prompt"]


def test_an_output_head_that_muon_trained_starts_afresh_with_adam():
    arrays = dict.fromkeys(["adam/producer/model.lm_head.weight/momentum", "adam/producer/model.q.weight/momentum"])
    assert list(learner_state(arrays, {"format": 1})) == list(arrays)[1:]
