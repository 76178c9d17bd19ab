"""The engine that reads shared beginnings once, against the model's own forward pass."""

import copy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import LlamaConfig, LlamaForCausalLM, MistralConfig, MistralForCausalLM

from rejoinder.policies.engine import kernels, memory, shared_prefixes
from rejoinder.policies.engine.interface import Decoding
from rejoinder.policies.engine.language_models import token_policy, with_adapters
from rejoinder.policies.engine.shared_prefixes import SharedPrefixes, unshared_tokens
from rejoinder.policies.engine.through_forward import ThroughForward

SHAPE = {"vocab_size": 9, "hidden_size": 32, "intermediate_size": 16, "num_hidden_layers": 2, "eos_token_id": 8}
SHAPE |= {"num_attention_heads": 4, "num_key_value_heads": 2, "initializer_range": 0.2}
TOKENS = st.lists(st.integers(0, 1), min_size=1, max_size=6).map(tuple)
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"))]


@pytest.fixture(scope="module", params=DEVICES)
def models(request):
    """One that we drive, and a plain copy."""
    torch.manual_seed(0)
    plain = LlamaForCausalLM(LlamaConfig(**SHAPE)).eval().to(request.param)
    return token_policy(copy.deepcopy(plain), 40), plain


def logprob(model, prompt, output):
    logits = model(torch.tensor([prompt + output], device=model.device)).logits[0, len(prompt) - 1 :]
    return logits.log_softmax(1)[range(len(output)), output].sum()


@given(st.lists(st.tuples(TOKENS, st.lists(TOKENS, min_size=1, max_size=3)), min_size=1, max_size=4))
def test_scores_and_gradients_are_the_models_own(models, items):
    (ours, plain), (states, outputs) = models, zip(*items, strict=True)
    found = ours.score(states, outputs)
    expected = torch.stack([logprob(plain, state, each) for state, group in items for each in group])
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)
    weights = [each.get_input_embeddings().weight for each in (ours.model, plain)]
    gradients = [torch.autograd.grad(each.sum(), own)[0] for each, own in zip((found, expected), weights, strict=True)]
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-3)


@given(st.lists(TOKENS, min_size=1, max_size=5))
def test_each_distinct_beginning_is_read_once(sequences):
    assert unshared_tokens(sequences) == len({each[: at + 1] for each in sequences for at in range(len(each))})


@pytest.mark.parametrize("how", [Decoding(1), Decoding(3), Decoding(5, sample=True, temperature=2.0)])
def test_decoding_matches_a_padded_batch(models, how):
    states = [(1, 2, 3) * 70, (1, 2, 3, 4), (1, 2), (5,), (1, 2)]
    found, expected = (each.generate(states, how) for each in (models[0], ThroughForward(models[1], 40)))
    for ours, theirs in zip(found, expected, strict=True):
        assert [each.tokens for each in ours] == [each.tokens for each in theirs]
        assert [each.logprob for each in ours] == pytest.approx([each.logprob for each in theirs], abs=1e-3)


def test_a_later_turn_reads_only_what_is_new(models, monkeypatch):
    ours, kept, read, plain_read = models[0], {}, [], shared_prefixes._read
    first, later = [(1, 2, 3, 4), (1, 2, 5)], [(1, 2, 3, 4, 6, 7), (1, 2, 3, 4, 5), (1, 2, 6, 6)]
    expected = ours.generate(later, Decoding())
    ours.generate(first, Decoding(memory=kept))
    monkeypatch.setattr(
        shared_prefixes, "_read", lambda *given: read.extend(each.unread for each in given[1]) or plain_read(*given)
    )
    found = ours.generate(later, Decoding(memory=kept))
    assert sorted(read) == [(5,), (6, 6), (6, 7)]
    assert [each.tokens for (each,) in found] == [each.tokens for (each,) in expected]


def test_a_sampler_merges_each_new_version_of_its_adapters(models):
    model = copy.deepcopy(models[1])
    with_adapters(model, 2)
    policy = token_policy(model, 4)
    for _ in range(2):
        for parameter in (each for each in model.parameters() if each.requires_grad):
            parameter.data.normal_(std=0.1)
        kernels.freeze(model, "fp32")
        ((sampled,),) = policy.generate([(1, 2)], Decoding())
        assert sampled.logprob == pytest.approx(policy.score([(1, 2)], [[sampled.tokens]]).item(), abs=1e-4)
        assert sampled.logprob != pytest.approx(logprob(models[1], (1, 2), sampled.tokens).item(), abs=1e-2)


def test_a_sliding_window_is_left_to_the_model(models):
    assert isinstance(models[0], SharedPrefixes)
    assert isinstance(token_policy(MistralForCausalLM(MistralConfig(**SHAPE, sliding_window=2)), 4), ThroughForward)


@pytest.mark.parametrize("driven", [True, False])
def test_recomputed_activations_give_the_same_gradients_from_less_memory(models, driven):
    def gradient(recompute):
        model, kept = copy.deepcopy(models[1]), []
        policy = token_policy(model, 40) if driven else ThroughForward(model, 40)
        if recompute:
            memory.recompute_activations(model)
        with torch.autograd.graph.saved_tensors_hooks(lambda x: kept.append(x.numel()) or x, lambda x: x):
            loss = policy.score([(1, 2, 3) * 20, (1, 2, 3) * 10 + (4,)], [[(5, 6)], [(7, 8)]]).sum()
        # With several outputs for a state, the plain engine writes a cache, which must not be written twice.
        (loss + policy.score([(1, 2)], [[(3, 4), (5, 6)]]).sum()).backward()
        return [each.grad for each in model.parameters()], sum(kept)

    (found, less), (expected, more) = gradient(True), gradient(False)
    torch.testing.assert_close(found, expected)
    assert less < more / 4


def test_adapters_on_the_same_base_hold_it_once(models):
    agent, user, other = (copy.deepcopy(models[1]) for _ in range(3))
    other.lm_head.weight.data += 1
    for each in (agent, user, other):
        with_adapters(each, 2)
        memory.place(each, each.device, "bf16")
    for ours, theirs in zip(agent.parameters(), user.parameters(), strict=True):
        assert (ours.data_ptr() == theirs.data_ptr()) != ours.requires_grad
    torch.testing.assert_close(other.lm_head.weight, (models[1].lm_head.weight + 1).bfloat16())
