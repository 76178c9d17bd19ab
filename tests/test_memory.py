"""What a run's weights take, as estimated and as held."""

import pytest
import torch
from transformers import LlamaConfig, LlamaForCausalLM

import rejoinder
from rejoinder import RejoinderError
from rejoinder.actors.placement import Capacity, plan
from rejoinder.actors.worker import Compute, Part, Worker
from rejoinder.policies.engine import memory
from rejoinder.policies.engine.language_models import load_model, token_policy, with_adapters
from rejoinder.recipes.catalogue import load_settings
from rejoinder.recipes.memory import fullest, needs, size_of

SEVEN_BILLION = {"hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32, "num_key_value_heads": 8}
SMALL = {"vocab_size": 50, "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "num_attention_heads": 4}


def built(folder, rank):
    torch.manual_seed(0)
    with_adapters(model := load_model(folder), rank)
    for each in model.parameters():
        each.data += 0.02 * each.requires_grad * torch.randn_like(each)
    token_policy(model, 4)
    return model


@pytest.mark.parametrize("rank", [None, 4])
def test_a_large_model_infers_alike_from_what_the_estimate_says(tmp_path, monkeypatch, rank):
    LlamaForCausalLM(LlamaConfig(**SMALL)).save_pretrained(tmp_path)
    tokens, part = torch.tensor([[1, 2, 3]]), Part(built, tmp_path, rank)
    expected = built(tmp_path, rank)(tokens).logits
    monkeypatch.setattr(memory, "LARGE_MODEL", 1)
    worker = Worker(Compute("cpu", 1, "bf16"))
    found = worker.call(lambda model: model(tokens).logits, {}, part)
    torch.testing.assert_close(found.float(), expected, atol=0.02, rtol=0)
    assert not any(getattr(each, "merges", False) for each in worker.get(part).modules())
    held = sum(each.nbytes for each in worker.get(part).parameters())
    assert needs(["a"], {"a": size_of(str(tmp_path))}, rank, (True, True), 1).sampler == held


@pytest.mark.parametrize(
    ("gpus", "changes", "fits"),
    [
        (1, {}, True),
        (1, {"agent.lora_rank": None}, False),
        (8, {"agent.lora_rank": None}, True),
    ],
)
def test_which_runs_of_seven_billion_parameters_leave_room_on_80_gb(tmp_path, gpus, changes, fits):
    LlamaConfig(**SEVEN_BILLION).save_pretrained(tmp_path)
    settings = load_settings("agent-gpu", changes)
    chosen = plan(settings.resources, Capacity([{"CPU": 64, "GPU": gpus}]))
    each = needs(["a", "a"], {"a": size_of(str(tmp_path))}, settings.agent.lora_rank, (True, True), chosen.learners)
    assert (max(fullest(each, chosen, True, False).values()) < 65e9) == fits


@pytest.mark.parametrize("preset", ["agent-demo", "weasul-demo"])
def test_a_run_that_cannot_fit_is_refused_before_its_weights_are_looked_for(tmp_path, preset):
    LlamaConfig(**SEVEN_BILLION | {"num_hidden_layers": 2, "intermediate_size": 10**8}).save_pretrained(
        tmp_path / "huge"
    )
    changes = {"agent.model": str(tmp_path / "huge"), "agent.lora_rank": None}
    with pytest.raises(RejoinderError, match=r"cannot fit.* GB.*agent.lora_rank=16"):
        rejoinder.train(preset, changes, out=tmp_path / "run", local=True)
