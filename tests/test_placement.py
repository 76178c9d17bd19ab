import json
from pathlib import Path

import pytest
import torch
import yaml
from hypothesis import given
from hypothesis import strategies as st
from ray.autoscaler._private.util import prepare_config, validate_config

from rejoinder import RejoinderError
from rejoinder.actors.cluster import ray_capacity
from rejoinder.actors.placement import LEARNER_NODE, ROLLOUT_NODE, Capacity, fits, plan, require
from rejoinder.actors.settings import ResourceSettings
from rejoinder.recipes.catalogue import PRESETS, load_settings


def cluster_file(name):
    return prepare_config(yaml.safe_load((Path(__file__).parents[1] / name).read_text()))


def aws_at_rest():
    kinds = cluster_file("cluster.yaml")["available_node_types"]
    spare = [kind["resources"] for kind in kinds.values() for _ in range(kind["max_workers"])]
    return Capacity([kinds["head"]["resources"]], spare, cluster=True)


@given(st.integers(1, 192), st.sampled_from([0, 1, 2, 3, 4, 8]))
def test_the_default_plan_fits_any_machine(cores, gpus):
    machine = [{"CPU": max(cores, 2 * gpus), "GPU": gpus}]
    chosen = plan(ResourceSettings(), Capacity(machine))
    assert fits(chosen.bundles, machine)
    assert not fits([chosen.learner], [chosen.actor])
    assert sum(bundle.get("GPU", 0) for bundle in chosen.bundles) >= 0.95 * gpus


@pytest.mark.parametrize("name", ["cluster.yaml", "cluster-own.yaml"])
def test_cluster_files_pass_rays_checks_and_keep_ray_closed(name):
    config = cluster_file(name)
    validate_config(config)
    assert config["auth_mode"] == "token" and "security_group" not in config["provider"]
    assert "--dashboard-host=127.0.0.1" in config["head_start_ray_commands"][-1]
    assert all("RAY_USAGE_STATS_ENABLED=0" in config[f"{node}_start_ray_commands"][-1] for node in ("head", "worker"))
    assert all((Path(__file__).parents[1] / source).exists() for source in config["file_mounts"].values())


@pytest.mark.parametrize("preset", [name for name in PRESETS if name.endswith(("paper", "gpu"))])
@pytest.mark.parametrize("gpus", [None, 4, 12])
def test_the_large_presets_fit_the_aws_node_types(preset, gpus):
    capacity = aws_at_rest()
    chosen = plan(load_settings(preset, {"resources.gpus": gpus}).resources, capacity)
    assert fits(chosen.bundles, capacity.spare)
    assert chosen.remote_learners and chosen.learner["GPU"] == 1
    assert LEARNER_NODE in chosen.learner and ROLLOUT_NODE in chosen.actor


def test_only_rollout_nodes_are_spot():
    for kind in cluster_file("cluster.yaml")["available_node_types"].values():
        assert ("InstanceMarketOptions" in kind["node_config"]) == (ROLLOUT_NODE in kind["resources"])


def test_more_than_the_autoscaler_may_add_is_refused():
    with pytest.raises(RejoinderError, match=r"Needed.*5 × (.|\n)*with autoscaling.*4 × "):
        require(plan(ResourceSettings(learners=5), aws_at_rest()).bundles, aws_at_rest())


def test_a_gpu_that_torch_cannot_use_is_not_planned_for(monkeypatch):
    monkeypatch.setattr("ray.nodes", lambda: [{"Alive": True, "Resources": {"CPU": 8, "GPU": 1}}])
    monkeypatch.setattr("ray._private.state.state.get_cluster_config", lambda: None)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert plan(ResourceSettings(), ray_capacity(cluster=False)).device == "cpu"
    assert plan(ResourceSettings(), ray_capacity(cluster=True)).device == "cuda"  # Its head need not have one.


def test_the_head_has_a_profile_that_reaches_only_its_own_nodes_and_bucket():
    kinds = cluster_file("cluster.yaml")["available_node_types"]
    assert [name for name, kind in kinds.items() if "IamInstanceProfile" in kind["node_config"]] == ["head"]
    rules = json.loads((Path(__file__).parents[1] / "cluster-policy.json").read_text())["Statement"]
    assert [rule["Sid"] for rule in rules if rule["Resource"] == "*"] == ["SeeNodes"]
    assert not any("*" in str(rule["Action"]) or "iam:" in str(rule["Action"]) for rule in rules)
    allowed = rules[1]["Condition"]["StringEquals"]["ec2:InstanceType"]
    assert set(allowed) == {kinds[name]["node_config"]["InstanceType"] for name in ("learner", "rollout")}
