"""Runs on Ray, disturbed in every way, against the same run with `--local`."""

import ipaddress
import os
import signal
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest
import ray
import torch
from ray.cluster_utils import Cluster

from rejoinder import RejoinderError
from rejoinder.actors.cluster import connect
from rejoinder.actors.placement import LEARNER_NODE, ROLLOUT_NODE
from rejoinder.actors.pool import RayPool
from rejoinder.actors.runtime import open_runtime
from rejoinder.recipes.catalogue import load_settings
from rejoinder.recipes.training import execute
from tests import toys
from tests.processes import Watched, survivors

TASKS = {
    "semidqg": ["supervised/ra", "pseudo_label/qp", "reinforce/qp"],
    "weasul": ["supervised/agent", "weak_supervision/agent"],
}


def train_disturbed(toy, out, changes, disturb, address=None):
    """`disturb(runtime, validation)` is called at each validation of the last stage."""
    settings, opened = load_settings(str(toy.file), changes), []

    @contextmanager
    def runtime():
        with open_runtime(settings.resources, address=address) as running:
            opened.append(running)
            yield running

    def observe(task, validation, _):
        if task == TASKS[settings.recipe][-1]:
            disturb(opened[0], validation)

    return execute(settings, str(out), runtime, observe)


def test_three_samplers_and_killed_actors_give_the_local_result(toy, tmp_path, caplog):
    def kill(runtime, validation):
        if validation <= 2:
            for actor in runtime.pools[validation - 1].actors.values():
                ray.kill(actor)

    summary = train_disturbed(toy, tmp_path / "run", {"resources.samplers": 3}, kill)
    assert len({message for message in caplog.messages if "died. Replacing it" in message}) == 2
    assert toys.same_run(tmp_path / "run", toy.run)
    assert summary["stages"] == toy.stages


def test_killing_the_driver_in_each_stage_changes_nothing(toy, tmp_path):
    arguments = (
        "train",
        toy.file,
        "resources.checkpoint_seconds=0",
        "resources.samplers=1",
        "--out",
        tmp_path / "run",
    )
    for task in TASKS[toy.settings["recipe"]]:
        with Watched(*arguments) as run:
            run.until(f"{task}, step")
            run.send_signal(signal.SIGSTOP)  # The task must not end while its processes are listed.
            # Ray's two agents hold no model and no lock, and take up to a minute longer to notice.
            family = set(run.family()) - {*run.family("ray::DashboardAgent"), *run.family("ray::RuntimeEnvAgent")}
        assert (tmp_path / "run/stages" / task / "checkpoint.safetensors").exists()
        assert not survivors(family)
    with Watched(*arguments) as run:
        assert run.finish() == 0, run.log
    assert "resuming from step" in run.log
    assert toys.same_run(tmp_path / "run", toy.run)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_run_keeps_to_loopback_and_stops_cleanly(semidqg, tmp_path, number, monkeypatch):
    monkeypatch.delenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", raising=False)
    learners = "resources.learners=2" if number == signal.SIGTERM else "resources.learners=1"
    with Watched("train", semidqg.file, "resources.samplers=1", learners, "--out", tmp_path / "run") as run:
        run.until("supervised/qp, step")
        run.send_signal(signal.SIGSTOP)
        family, hosts = run.family(), set()
        for process in (psutil.Process(run.pid), *family):
            with suppress(psutil.NoSuchProcess):
                hosts |= {each.laddr.ip for each in process.net_connections() if each.status == psutil.CONN_LISTEN}
        run.send_signal(number)
        run.send_signal(signal.SIGCONT)
        assert run.finish() == 128 + number
    assert hosts and all(ipaddress.ip_address(host.removeprefix("::ffff:")).is_loopback for host in hosts), hosts
    assert "saved at step" in run.log and "Traceback" not in run.log
    assert not survivors(family, seconds=5)


def test_ray_is_started_with_its_usage_report_off(monkeypatch):
    from ray._common.usage.usage_lib import usage_stats_enabled

    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "1")
    seen = []
    monkeypatch.setattr(ray, "init", lambda *_, **__: seen.append(usage_stats_enabled()))
    with connect(None):
        assert seen == [False]


def test_a_lost_node_and_a_lost_learner_change_nothing(toy, tmp_path, caplog, monkeypatch):
    monkeypatch.setattr("rejoinder.actors.pool._SECONDS_BETWEEN_NOTICES", 1)
    cluster = Cluster(
        initialize_head=True, head_node_args={"num_cpus": 2, "resources": {LEARNER_NODE: 1}, "include_dashboard": False}
    )
    spot = {"num_cpus": 2, "resources": {ROLLOUT_NODE: 1}}
    node, done = cluster.add_node(**spot), set()

    def disturb(runtime, validation):
        if validation == 1 and validation not in done:
            cluster.remove_node(node)
            cluster.add_node(wait=False, **spot)
        if validation == 3 and validation not in done:
            ray.kill(runtime.learners.actors[0])
        done.add(validation)

    try:
        changes = {"resources.samplers": 1, "resources.checkpoint_seconds": 1}
        train_disturbed(toy, tmp_path / "run", changes, disturb, cluster.address)
    finally:
        cluster.shutdown()
    assert "or for a node to run one on" in caplog.text and "Going back to the last checkpoint" in caplog.text
    assert toys.same_run(tmp_path / "run", toy.run)


def test_two_learners_match_one(toy, tmp_path):
    recipe = toy.settings["recipe"]
    changes = {"dropout" if recipe == "semidqg" else "agent.dropout": 0, "resources.samplers": 1}
    stages = (
        ("supervised", "pseudo_label", "reinforce")
        if recipe == "semidqg"
        else ("supervised", "user", "weak_supervision")
    )
    for stage in stages:
        changes |= {f"{stage}.max_steps": 6, f"{stage}.validations": 1, f"{stage}.learning_rate": 1e-3}
    toy.train(tmp_path / "one", changes)
    toy.train(tmp_path / "two", changes | {"resources.learners": 2}, local=False)
    one, two = (toys.final_weights(tmp_path / run) for run in ("one", "two"))
    # Softmax ignores a key's bias, so its gradient is all rounding error, which Adam scales up to whole steps.
    compared = [name for name in one if not name.endswith("key.bias")]
    torch.testing.assert_close(
        {name: two[name] for name in compared}, {name: one[name] for name in compared}, atol=2e-4, rtol=1e-3
    )


def test_a_pool_replaces_a_hung_actor_and_gives_up_on_a_bug(tmp_path):
    class Flaky:
        def ready(self):
            pass

        def call(self, method, _, *arguments):
            return method(*arguments)

    def hang_once(mark):
        if not Path(mark).exists():
            Path(mark).touch()
            time.sleep(600)
        return "done"

    def bug(mark):
        with Path(mark).open("a") as file:
            file.write("x")
        raise ZeroDivisionError

    with connect(None):
        pool = RayPool(Flaky, options=[{}], patience=2)
        assert pool.submit(hang_once, tmp_path / "hung").result() == "done"
        with pytest.raises(ZeroDivisionError):
            pool.submit(bug, tmp_path / "calls").result()
        with pytest.raises(RejoinderError, match="died or hung on the same chunk"):
            pool.submit(os._exit, 1).result()
        pool.close()
    assert (tmp_path / "calls").read_text() == "x"


def test_an_actor_that_is_killed_for_memory_is_replaced_and_the_cause_is_named(monkeypatch, caplog):
    class Idle:
        def ready(self):
            pass

        def call(self, method, _):
            return method()

    get, fates = RayPool._get, [False, True, False, False]

    def short_of_memory(pool, *arguments):
        if fates.pop(0) if fates else True:
            raise ray.exceptions.OutOfMemoryError("killed")
        return get(pool, *arguments)

    monkeypatch.setattr(RayPool, "_get", short_of_memory)
    with connect(None):
        pool = RayPool(Idle, options=[{}], patience=20)
        assert pool.submit(int).result() == 0 and "ran out of memory. Replacing it" in caplog.text
        with pytest.raises(RejoinderError, match=r"as they started.*ran out of memory"):
            pool.submit(int).result()
        pool.close()


def test_a_request_that_can_never_be_met_fails(semidqg, tmp_path):
    with pytest.raises(RejoinderError, match=r"Needed.*GPU(.|\n)*Available"):
        semidqg.train(tmp_path / "run", {"resources.gpus": 512}, local=False)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_both_recipes_learn_on_a_gpu_in_bf16(toy, tmp_path):
    stages = toy.train(tmp_path / "run", {"precision": "bf16", "pool_precision": "bf16"}, local=False)["stages"]
    valid = list(stages.values())[-1]["valid"]
    assert valid["f1"] > 40 if "f1" in valid else valid["perplexity"] < 5
