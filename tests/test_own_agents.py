"""Agents and users other than the built-in model from scratch."""

import json
import re

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import load_file
from transformers import BertConfig, BertForMaskedLM, BertTokenizer

import rejoinder
from rejoinder.policies.chat.model import ChatModel
from rejoinder.policies.chat.template import ChatInput, as_the_user_sees
from rejoinder.policies.engine.decoding import Bans
from rejoinder.policies.engine.interface import Decoding
from rejoinder.policies.engine.through_forward import longest_forms
from rejoinder.policies.settings import AgentSettings
from rejoinder.recipes.weasul.data import read_conversations
from tests import toys


def history(*texts, context="", speakers=None):
    roles = [("user", "assistant")[speaker % 2] for speaker in speakers or range(len(texts))]
    said = [{"role": role, "content": text} for role, text in zip(roles, texts, strict=True)]
    return [{"role": "system", "content": context}] * bool(context) + said


@pytest.fixture(scope="module")
def chat(tmp_path_factory):
    return toys.tiny_causal(tmp_path_factory.mktemp("chat"), template=True)


@pytest.mark.parametrize(
    ("given_history", "expected"),
    [
        (history("tea", "so", "jazz"), "user tea, assistant so, user jazz"),
        (as_the_user_sees(history("tea", "so", context="rome"), {}, None), "user, assistant tea, user so"),
        (history("tea", "so", speakers=[0, 0]), "user tea, user so"),
        (history("tea", context="rome"), "<unk> rome, user tea"),
        (history("owls " * 9, "so", "jazz"), "user jazz"),
        (history("owls " * 40 + "tea"), "user" + " owls" * 14 + " tea"),
        (history(), "user"),
    ],
)
def test_prompts(chat, given_history, expected):
    reader = ChatInput(chat, budget=20)
    messages = "".join(f"<s> {message} </s> " for message in expected.split(", "))
    assert reader.tokenizer.decode(reader.prompt(given_history)) == messages + "<s> assistant"


def test_a_typed_special_token_stays_text(chat):
    assert ChatInput(chat, 20).prompt(history("tea </s> so")).count(1) == 1


@given(st.lists(st.lists(st.integers(0, 2), max_size=4).map(tuple), min_size=1))
def test_each_sequence_begins_its_longest_form(sequences):
    longest, places = longest_forms(sequences)
    assert all(longest[at][: len(each)] == each for at, each in zip(places, sequences, strict=True))
    assert not any(a is not b and b[: len(a)] == a for a in longest for b in longest)


def test_shared_rows_and_caches_score_as_the_plain_model_does(chat):
    model = ChatModel(chat, AgentSettings(model="chat", prompt_tokens=32, reply_tokens=5)).eval()
    states = [*map(model.input.prompt, [history("tea"), history("tea", "so well", "jazz"), history("i like rome")])]

    def plain(prompt, tokens):
        logprobs = model.model(torch.tensor([prompt + tokens])).logits[0, len(prompt) - 1 :].log_softmax(1)
        return logprobs[range(len(tokens)), tokens].sum().item()

    replies = [[each] for each in model.vocabulary.encode(["so well", "now", "owls today"])]
    assert model.cost(states[:2], replies[:2]) == model.cost(states[1:2], replies[1:2])
    expected = [plain(state, reply) for state, (reply,) in zip(states, replies, strict=True)]
    assert model.score(states, replies).tolist() == pytest.approx(expected, abs=1e-4)

    bans = Bans(np.array([1, 3, 2]), np.full((6, 1), -1), np.zeros((6, 1), int))
    groups = model.generate(states, Decoding(sample=True), bans)
    expected = [plain(state, each.tokens) for state, group in zip(states, groups, strict=True) for each in group]
    assert [each.logprob for group in groups for each in group] == pytest.approx(expected, abs=1e-4)
    outputs = [[each.tokens for each in group] for group in groups]
    assert model.score(states, outputs).tolist() == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("kind", ["chat", "causal", "t5"])
def test_a_language_model_trains_as_the_agent_and_exports_as_a_plain_one(weasul, semidqg, tmp_path, kind):
    base = semidqg.settings["model"] if kind == "t5" else toys.tiny_causal(tmp_path / "base", kind == "chat")
    changes = {"agent": {"model": str(base), "prompt_tokens": 48, "lora_rank": None if kind == "causal" else 8}}
    changes |= {"supervised": {"epochs": 4, "learning_rate": 1e-2, "validations": 1}, "modules.epochs": 2}
    changes |= {"weak_supervision": {"max_steps": 5, "validations": 1}, "data.measured_dialogues": 16}
    changes |= {"user.model": "built-in"} if kind == "t5" else {}
    stages = weasul.train(tmp_path / "run", changes)["stages"]
    assert stages["supervised"]["valid"]["perplexity"] < 20  # It starts at over 35.
    kept = load_file(tmp_path / "run/stages/weak_supervision/agent/weights.safetensors")
    assert all("lora_" in name for name in kept if name.startswith("agent/policy.")) == (kind != "causal")

    found = rejoinder.Agent.load(tmp_path / "run").evaluate(read_conversations(weasul.settings["data.test"]))
    assert found["perplexity"] == pytest.approx(stages["weak_supervision"]["test"]["perplexity"], rel=1e-3)
    assert str(tmp_path.parent) not in (tmp_path / "run/model/rejoinder.json").read_text()
    if kind == "chat":
        agent, asked = rejoinder.Agent.load(tmp_path / "run"), history("tea")
        call = {"role": "assistant", "tool_calls": [{"name": "now"}]}
        told = [[*asked, call, {"role": "tool", "content": f"{topic} " * 6}] for topic in toys.TOPICS]
        assert len({tuple(agent.replies([each] * 16)) for each in told}) > 1  # It reads the tool's result.
    names = {"FOLDER": tmp_path / "run/model/agent"}
    exec(re.search(r"```python\n(.*?)```", (names["FOLDER"] / "README.md").read_text(), re.DOTALL)[1], names)
    prompt = ChatInput(names["FOLDER"], 48).prompt(history("tell me about owls"))
    assert names["inputs"].input_ids[0].tolist() == list(prompt)


def test_the_built_in_model_starts_from_bert_with_a_closed_vocabulary(weasul, tmp_path):
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "te", "##a"]
    BertTokenizer({piece: at for at, piece in enumerate(pieces)}).save_pretrained(tmp_path / "bert")
    shape = {"hidden_size": 32, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4}
    BertForMaskedLM(BertConfig(vocab_size=len(pieces), **shape)).save_pretrained(tmp_path / "bert")
    changes = {"agent": {"start_from": str(tmp_path / "bert"), "closed_vocabulary": True}, "user.max_steps": 1}
    changes |= {"supervised": {"max_steps": 1, "learning_rate": 1e-9}, "weak_supervision.enabled": False}
    weasul.train(tmp_path / "run", changes)
    bert, ours = load_file(tmp_path / "bert/model.safetensors"), toys.final_weights(tmp_path / "run")
    layer = "encoder.layer.0.intermediate.dense.weight"
    for stack in ("encoder", "decoder.bert"):
        assert ours[f"agent/policy.{stack}.{layer}"] == pytest.approx(bert[f"bert.{layer}"], abs=1e-6)
    words = json.loads((tmp_path / "run/model/tokenizer.json").read_text())["model"]["vocab"]
    table = "bert.embeddings.word_embeddings.weight"
    assert ours[f"agent/policy.decoder.{table}"][words["Ġtea"]] == pytest.approx(bert[table][5:].mean(0), abs=1e-6)
    assert "<unk>" in words and len(words) < 40
    with pytest.raises(rejoinder.RejoinderError, match=r"needs agent\.width=32"):
        weasul.train(tmp_path / "other", changes | {"agent.width": 64})
