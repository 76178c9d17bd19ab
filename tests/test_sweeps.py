import csv
import signal

import pytest
import yaml
from ray import tune
from ray.air.execution._internal.actor_manager import RayActorManager
from ray.exceptions import OutOfMemoryError

from rejoinder import RejoinderError
from rejoinder.recipes.catalogue import load_settings
from rejoinder.runs.files import read_json, write_json
from rejoinder.sweeps.search import run_sweep
from rejoinder.sweeps.settings import load_sweep
from rejoinder.sweeps.storage import Storage
from tests import toys
from tests.processes import Watched


def sweep_file(toy, folder, search, space, changes=()):
    # One core a trial, so that two run at a time and meet at the shared stages.
    resources = {"cache_gb": 1, "cpus": 1}
    tree = {"preset": str(toy.file), "resources": resources, "sweep": search, "space": space, **dict(changes)}
    (folder / "sweep.yaml").write_text(yaml.safe_dump(tree))
    return folder / "sweep.yaml"


def test_an_interrupted_grid_resumes_and_trains_shared_stages_once(semidqg, tmp_path):
    space = {"reinforce.learning_rate": [5e-5, 1e-3, 3.0], "reinforce.reward.kind": ["rank", "probability"]}
    file, out = sweep_file(semidqg, tmp_path, {"metric": "reinforce.valid.f1"}, space), tmp_path / "out"
    with Watched("tune", file, "--out", out) as first:
        first.until("finished:")
        first.send_signal(signal.SIGINT)
        assert first.finish() == 130, first.log
    assert not (out / "best.yaml").exists()
    with Watched("tune", file, "--out", out) as second:
        assert second.finish() == 0, second.log

    rows = list(csv.DictReader((out / "results.csv").read_text().splitlines()))
    assert [row["status"] for row in rows] == ["finished"] * 6
    assert len(list((out / "trials").iterdir())) == 6
    for task, computed in {"supervised/qp": 1, "supervised/ra": 1, "pseudo_label/qp": 1, "reinforce/qp": 6}.items():
        assert len({file.stat().st_ino for file in out.glob(f"trials/*/stages/{task}/weights.safetensors")}) == computed
    scores = [float(row["reinforce.valid.f1"]) for row in rows]
    assert scores[0] == max(scores) > scores[-1]
    best = load_settings(str(out / "best.yaml"), {})
    assert best.model_dump(mode="json") == read_json(out / "trials" / rows[0]["trial"] / "run.json")["settings"]
    assert (out / "results.png").read_bytes().startswith(b"\x89PNG")
    (same,) = (
        row for row in rows if (row["reinforce.learning_rate"], row["reinforce.reward.kind"]) == ("5e-05", "rank")
    )
    assert toys.same_run(out / "trials" / same["trial"], semidqg.run)

    with pytest.raises(RejoinderError, match="seed: 0 → 1"):
        run_sweep(load_sweep(str(file), {"seed": 1}), str(out))
    # As if an earlier release, which lacked this setting, had begun the sweep.
    record = read_json(out / "sweep.json")
    del record["settings"]["reinforce.reward.dialogue_bonus"]
    write_json(out / "sweep.json", record)
    with pytest.raises(RejoinderError, match=r"dialogue_bonus: 0.0 → 3.0"):
        run_sweep(load_sweep(str(file), {"reinforce.reward.dialogue_bonus": 3}), str(out))


def test_optuna_with_asha_on_s3(weasul, tmp_path, s3_address):
    search = {"metric": "weak_supervision.valid.perplexity", "search": "optuna", "trials": 3, "asha": True}
    search["concurrent"] = 1  # Which trial ASHA stops depends on their order.
    space = {"weak_supervision.learning_rate": {"low": 1e-3, "high": 0.3, "log": True}}
    outcomes = run_sweep(load_sweep(str(sweep_file(weasul, tmp_path, search, space)), {}), s3_address)
    assert len(outcomes) == 3
    assert {outcome.status for outcome in outcomes} == {"finished", "stopped"}
    assert {"best.yaml", "results.csv", "results.png", "trials"} <= set(Storage(s3_address).names())


def test_a_trial_that_is_killed_for_memory_fails_alone(semidqg, tmp_path, monkeypatch, caplog):
    resolved, killed = RayActorManager._actor_task_resolved, []

    def short_of_memory(manager, tracked_actor_task, result):
        if killed:
            return resolved(manager, tracked_actor_task, result)
        killed.append(tracked_actor_task)
        manager._actor_task_failed(tracked_actor_task, OutOfMemoryError("killed"))

    def trial(*_, **__):
        tune.report({"score": 1, "validation": 1, "finished": True})

    monkeypatch.setattr(RayActorManager, "_actor_task_resolved", short_of_memory)
    monkeypatch.setattr("rejoinder.sweeps.search.run_trial", trial)
    file = sweep_file(semidqg, tmp_path, {"metric": "reinforce.valid.f1"}, {"seed": [0, 1]})
    assert [each.status for each in run_sweep(load_sweep(str(file), {}), str(tmp_path / "out"))] == [
        "finished",
        "failed",
    ]
    assert "its node ran out of memory" in caplog.text


def test_a_random_search_whose_trials_all_fail_names_the_cause(semidqg, tmp_path):
    search = {"metric": "reinforce.valid.f1", "search": "random", "trials": 2}
    file = sweep_file(
        semidqg, tmp_path, search, {"reinforce.candidates": {"low": 2, "high": 9}}, {"model": str(tmp_path)}
    )
    with pytest.raises(RejoinderError, match="No trial finished: Cannot load"):
        run_sweep(load_sweep(str(file), {}), str(tmp_path / "out"))
