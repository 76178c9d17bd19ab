"""The packed forward pass and the decoding loop, against plain transformers."""

import copy
from collections import Counter, defaultdict

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import BartConfig, BartForConditionalGeneration

from rejoinder.actors.muon import muon_step
from rejoinder.policies.engine import decoding, kernels
from rejoinder.policies.engine.batching import batches_by_length
from rejoinder.policies.engine.interface import Decoding
from rejoinder.policies.engine.language_models import load_model, token_policy
from rejoinder.policies.engine.layout import Layout
from rejoinder.policies.engine.packed_t5 import PackedT5
from rejoinder.policies.engine.sentences import SentenceEncoder
from rejoinder.policies.engine.through_forward import ThroughForward
from rejoinder.policies.settings import AgentSettings
from rejoinder.policies.weasul.history import History
from rejoinder.policies.weasul.model import DialogueModel
from tests import toys

CPU = torch.device("cpu")
VOCABULARY = 300


def random_rows(lengths, seed=0):
    rng = np.random.default_rng(seed)
    return [(*rng.integers(2, VOCABULARY, length - 1).tolist(), 1) for length in lengths]


SOURCES = random_rows([3, 40, 9, 38, 17, 2])


def talkative_t5(**changes):
    """Briefly trained, so that its outputs end at various lengths."""
    model = toys.tiny_t5(VOCABULARY, **changes)
    optimizer = torch.optim.Adam(model.parameters(), 1e-2)
    for _ in range(12):
        for source, output in zip(SOURCES, random_rows([2, 14, 4, 7, 1, 5], seed=2), strict=True):
            (-plain_logprob(model, source, output)).backward()
        optimizer.step()
        optimizer.zero_grad()
    return model


@pytest.fixture(autouse=True)
def every_product_takes_the_fast_kernel(monkeypatch):
    monkeypatch.setattr(kernels, "_SMALL_PRODUCT", 0)


@pytest.fixture(scope="module", params=[{}, {"feed_forward_proj": "gated-gelu"}], ids=["relu", "gated"])
def pair(request):
    plain = talkative_t5(**request.param)
    return token_policy(copy.deepcopy(plain), 12), plain


def plain_logprob(model, source, output):
    return -model(torch.tensor([source]), labels=torch.tensor([output])).loss * len(output)


@pytest.mark.parametrize("beams", [1, 2, 5])
def test_search_matches_generate(pair, beams):
    policy, plain = pair
    found = policy.generate(SOURCES, Decoding(beams))
    for source, group in zip(SOURCES, found, strict=True):
        options = {"num_beams": beams, "num_return_sequences": beams, "early_stopping": beams > 1}
        rows = plain.generate(torch.tensor([source]), max_new_tokens=12, **options)[:, 1:].tolist()
        assert [each.tokens for each in group] == [tuple(row[: row.index(1) + 1] if 1 in row else row) for row in rows]
        assert all(each.cut_off == (each.tokens[-1] != 1) for each in group)
    assert isinstance(policy, PackedT5)
    assert len({len(each.tokens) for group in found for each in group}) > 1


def test_scores_and_gradients_match_forward(pair):
    policy, plain = pair
    outputs = [[(5, 6, 1), (5, 7, 8, 1), (5, 6, 1), (5, 6)], *([row] for row in random_rows([1, 30, 4, 2, 6], seed=1))]
    weights = torch.linspace(-1, 2, 9)
    ours = policy.score(SOURCES, outputs)
    theirs = torch.stack([plain_logprob(plain, s, o) for s, group in zip(SOURCES, outputs, strict=True) for o in group])
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4)
    gradients = [
        torch.autograd.grad(scores @ weights, list(model.parameters()))
        for scores, model in ((ours, policy.model), (theirs, plain))
    ]
    torch.testing.assert_close(*gradients, atol=2e-3, rtol=1e-3)


@pytest.mark.parametrize("how", [Decoding(4), Decoding(4, sample=True, temperature=0.7, seed=3)])
def test_sampler_and_learner_agree(pair, how):
    found = pair[0].generate(SOURCES, how)
    scores = pair[0].score(SOURCES, [[each.tokens for each in group] for group in found], how.temperature)
    assert scores.tolist() == pytest.approx([each.logprob for group in found for each in group], abs=1e-4)


@pytest.mark.parametrize("how", [Decoding(1), Decoding(4), Decoding(3, sample=True)])
def test_dropping_finished_rows_late_changes_nothing(pair, how, monkeypatch):
    """As on a GPU, where the host looks only every few steps."""
    eager = pair[0].generate(SOURCES, how)
    monkeypatch.setitem(decoding.STEPS_BETWEEN_CHECKS, "cpu", 5)
    late = pair[0].generate(SOURCES, how)
    assert [[c.tokens for c in group] for group in late] == [[c.tokens for c in group] for group in eager]
    assert [c.logprob for g in late for c in g] == pytest.approx([c.logprob for g in eager for c in g], abs=1e-4)


@pytest.mark.parametrize("count", [1, 3])
def test_the_empty_output_comes_first_only_where_it_is_likely_enough(count):
    policy, sources = PackedT5(talkative_t5(), 6), random_rows([3, 5, 8, 4, 6, 7])
    empty = (policy.decoder.end,)
    with torch.no_grad():
        chances = policy.score(sources, [[empty]] * len(sources)).exp()
    threshold = float(chances.sort().values[2:4].mean())
    groups = policy.generate(sources, Decoding(count, empty_from=threshold))
    assert [group[0].tokens == empty for group in groups] == (chances > threshold).tolist()
    own = policy.score(sources, [[each.tokens for each in group] for group in groups]).tolist()
    assert [each.logprob for group in groups for each in group] == pytest.approx(own, abs=1e-3)


def test_samples_follow_the_models_distribution():
    model = talkative_t5()
    probs = (model(torch.tensor([SOURCES[0]]), labels=torch.tensor([[1]])).logits[0, 0] / 0.8).softmax(0).detach()
    (group,) = token_policy(model, 1).generate(SOURCES[:1], Decoding(20_000, sample=True, temperature=0.8))
    seen = Counter(each.tokens[0] for each in group)
    assert sum(abs(seen[token] / 20_000 - float(p)) for token, p in enumerate(probs)) / 2 < 0.06


@pytest.mark.parametrize("how", [Decoding(1), Decoding(3), Decoding(3, sample=True, seed=1)])
def test_other_architectures_go_through_forward(how):
    torch.manual_seed(0)
    sizes = {
        f"{side}_{name}": n for side in ("encoder", "decoder") for name, n in (("layers", 1), ("attention_heads", 2))
    }
    special = {"pad_token_id": 0, "eos_token_id": 1, "decoder_start_token_id": 1, "forced_eos_token_id": None}
    plain = BartForConditionalGeneration(BartConfig(vocab_size=VOCABULARY, d_model=16, **sizes, **special)).eval()
    policy = token_policy(copy.deepcopy(plain), 5)
    found = policy.generate(SOURCES, how)
    assert isinstance(policy, ThroughForward)
    assert found == policy.generate(SOURCES, how)
    for source, group in zip(SOURCES, found, strict=True):
        assert len(group) == how.count
        assert group[0].logprob == pytest.approx(plain_logprob(plain, source, group[0].tokens).item(), abs=1e-4)
    scores = policy.score(SOURCES, [[each.tokens for each in group] for group in found])
    assert scores.tolist() == pytest.approx([each.logprob for group in found for each in group], abs=1e-4)


def test_the_dialogue_model_matches_its_hugging_face_modules():
    from benchmarks.self_play_peers import PlainModel

    torch.manual_seed(0)
    model = DialogueModel(
        AgentSettings(width=16, heads=2, window=5, reply_tokens=6), 8, toys.vocabulary(VOCABULARY)
    ).eval()
    rng = np.random.default_rng(0)
    histories = [History(rng.normal(size=(n, 8)).astype("f") / 3, np.arange(n) % 2, n % 2) for n in (1, 4, 9, 0)]
    found = model.generate(histories, Decoding(2, sample=True))
    plain = PlainModel(model)
    for history, group in zip(histories, found, strict=True):
        states, _ = plain.encode([history])
        for each in group:
            logits = plain.decoder(torch.tensor([(0, *each.tokens[:-1])]), encoder_hidden_states=states).logits[0]
            expected = logits.log_softmax(1)[range(len(each.tokens)), list(each.tokens)].sum().item()
            assert each.logprob == pytest.approx(expected, abs=1e-4)
            assert model.score([history], [[each.tokens]]).item() == pytest.approx(expected, abs=1e-4)


def test_sentence_vectors_match_sentence_transformers(tmp_path):
    from sentence_transformers import SentenceTransformer

    folder, texts = toys.tiny_sentence_encoder(tmp_path), ["tea", "i like jazz so well today", "", "tea", "owls " * 600]
    encoder = SentenceEncoder(folder).eval()
    assert encoder.stack is not None
    expected = SentenceTransformer(str(folder)).encode(texts, normalize_embeddings=True)
    np.testing.assert_allclose(encoder(texts), expected, atol=1e-5)


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-5), ("bf16", 0.04), ("int8", 0.04)])
def test_frozen_layers_are_close_and_follow_new_weights(precision, tolerance):
    torch.manual_seed(0)
    layer, x = torch.nn.Linear(64, 48), torch.randn(700, 64)
    kernels.accelerate(layer)
    with torch.no_grad():
        for _ in range(2):
            kernels.freeze(layer, precision)
            torch.testing.assert_close(layer(x).float(), x @ layer.weight.T + layer.bias, atol=tolerance, rtol=0)
            layer.weight.neg_()


def test_gpt2s_layers_keep_their_values_and_gradients(tmp_path):
    plain = load_model(toys.tiny_causal(tmp_path, template=False))
    kernels.accelerate(ours := copy.deepcopy(plain))
    tokens = torch.arange(24).view(2, 12)
    gradients = [torch.autograd.grad(m(tokens, labels=tokens).loss, list(m.parameters())) for m in (ours, plain)]
    torch.testing.assert_close(*gradients, atol=1e-5, rtol=1e-4)
    kernels.freeze(ours, "fp32")
    with torch.no_grad():
        torch.testing.assert_close(ours(tokens).logits, plain(tokens).logits, atol=1e-4, rtol=1e-4)


def test_muon_steps_as_torchs_does_and_leaves_the_rest_to_adam():
    torch.manual_seed(0)
    sizes = [(8, 24), (24, 8), (8, 24), (24, 8), (8, 5)]
    ours = torch.nn.Sequential(torch.nn.Embedding(5, 8), *(torch.nn.Linear(*size) for size in sizes))
    ours[-1].weight = ours[0].weight
    theirs, state = copy.deepcopy(ours), defaultdict(dict)
    optimizer = torch.optim.Muon([layer.weight for layer in theirs[1:-1]], 0.1, adjust_lr_fn="match_rms_adamw")
    for _ in range(3):
        for own, other in zip(ours.parameters(), theirs.parameters(), strict=True):
            other.grad = torch.randn_like(own)
            own.grad = 2 * other.grad
        muon_step(ours, state, rate=0.1, scale=2)
        optimizer.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), atol=0.005, rtol=0)
    assert [name for name, p in ours.named_parameters() if p.grad is None] == [f"{at}.weight" for at in range(1, 5)]


def test_muon_leaves_an_untied_output_head_to_adam():
    model = toys.tiny_t5()
    model.lm_head.weight = torch.nn.Parameter(model.lm_head.weight.detach().clone())
    plain_logprob(model, (5, 1), (6, 1)).backward()
    muon_step(model, defaultdict(dict), rate=0.1, scale=1)
    assert model.lm_head.weight.grad is not None and model.encoder.block[0].layer[0].SelfAttention.q.weight.grad is None


def test_dropout_keeps_the_mean_and_differs_each_time():
    torch.manual_seed(0)
    first, second = (kernels.dropout(torch.ones(5_000_000), 0.2) for _ in range(2))
    assert first.mean().item() == pytest.approx(1, abs=0.005)
    assert ((first == 0) & (second == 0)).float().mean().item() == pytest.approx(0.04, abs=0.002)


@given(st.lists(st.integers(0, 60), min_size=1).filter(any))
def test_packing_undoes_padding(lengths):
    layout, rows = Layout(lengths, CPU), torch.randn(sum(lengths), 6)
    assert torch.equal(layout.pack_heads(layout.pad_heads(rows, 2)), rows)


@given(st.lists(st.integers(1, 100)), st.integers(1, 400))
def test_batches_hold_everything_once_and_keep_near_their_budget(lengths, budget):
    batches = batches_by_length(lengths, budget)
    assert sorted(index for batch in batches for index in batch) == list(range(len(lengths)))
    assert all(sum(lengths[index] for index in batch[:-1]) <= budget for batch in batches)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("how", [Decoding(1), Decoding(4), Decoding(3, sample=True)])
def test_cuda_matches_the_cpu(pair, how):
    on_gpu = token_policy(copy.deepcopy(pair[1]).cuda(), 12)
    outputs = [[each.tokens for each in group] for group in pair[0].generate(SOURCES, how)]
    assert [[each.tokens for each in group] for group in on_gpu.generate(SOURCES, how)] == outputs
    with kernels.autocast("bf16", torch.device("cuda")):
        scores = on_gpu.score(SOURCES, outputs)
    torch.testing.assert_close(scores.cpu(), pair[0].score(SOURCES, outputs), atol=0.5, rtol=0.05)
