"""What format 1 stored opens whole. A run is made today, and its files are cut back to what that format had."""

import shutil

import pytest
import yaml

import rejoinder
from rejoinder.policies.settings import InputSettings
from rejoinder.recipes.exports import find_export
from rejoinder.runs.files import read_json, write_json
from rejoinder.runs.interrupts import Interrupted
from rejoinder.settings import flatten, nest
from tests import toys
from tests.test_storage_faults import interrupt_at

LATER = ("input.message_tokens", "input.ends_with", "data.drop_leaks", "search.contact", "few_shot.endpoint_tokens")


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
    task = "reinforce/qp" if toy.settings["recipe"] == "semidqg" else "weak_supervision/agent"
    run = shutil.copytree(toy.run, tmp_path / "run", ignore=shutil.ignore_patterns("model", task.split("/")[0]))
    write_json(run / "summary.json", read_json(run / "summary.json") | {"finished": False})
    file = shutil.copy(as_format_1(run) / "settings.yaml", tmp_path / "old.yaml")
    with monkeypatch.context() as patch, pytest.raises(Interrupted):
        interrupt_at(patch, task, 2)
        rejoinder.train(file, out=run, local=True)
    assert rejoinder.train(file, out=run, local=True)["stages"] == toy.stages
    assert toys.same_run(run, toy.run) and read_json(run / "run.json")["format"] == 2
