"""Query producers other than an English T5 that always searches."""

import re

import pytest
import torch
from safetensors.numpy import load_file
from transformers import AutoTokenizer, BertTokenizer

import rejoinder
from rejoinder.data.reading import read_labelled
from rejoinder.policies.engine.interface import Decoding
from rejoinder.policies.query.producer import QueryProducer
from rejoinder.policies.settings import InputSettings
from rejoinder.runs.files import read_json, write_json
from tests import toys

STAGE_1 = {"pseudo_label.enabled": False, "reinforce.enabled": False}


def exchange(said, reply, **label):
    return [{"role": "user", "content": said}, {"role": "assistant", "content": reply, **label}]


def alone(file):
    return {"data.train": file, "data.valid": file, "data.test": None, "data.unlabeled": file}


def test_a_causal_policy_scores_a_batch_as_the_plain_model_scores_each(tmp_path):
    producer = QueryProducer.load(toys.tiny_causal(tmp_path, template=True), InputSettings(query_tokens=4)).eval()
    sources = producer.input.prompts(["tea", "i like </s> jazz so"])
    user, assistant, _ = producer.input.target("user assistant")
    assert sources[0] == (3, user, 4, 1, 3, assistant) and sources[1].count(1) == 1
    for source, group in zip(sources, producer.generate(sources, Decoding(3)), strict=True):
        for each in group:
            logprobs = producer.model(torch.tensor([source + each.tokens])).logits[0, len(source) - 1 :].log_softmax(1)
            assert each.logprob == pytest.approx(logprobs[range(len(each.tokens)), each.tokens].sum().item(), abs=1e-4)


@pytest.mark.parametrize("kind", ["t5", "causal", "chat"])
def test_only_adapters_are_kept_and_the_model_card_runs(semidqg, tmp_path, kind):
    changes = {
        "lora_rank": 8,
        "input": {"source_tokens": 64, "response_tokens": 16},
        "supervised.learning_rate": 1e-2,
        "pseudo_label.enabled": False,
        "reinforce.max_steps": 2,
    }
    changes |= {"model": str(toys.tiny_causal(tmp_path / "base", kind == "chat"))} if kind != "t5" else {}
    stages = semidqg.train(tmp_path / "run", changes | {"reinforce.proposals": 1, "supervised.validations": 1})[
        "stages"
    ]
    assert stages["supervised"]["valid"]["ra_f1"] > 40
    assert all("lora_" in name for name in load_file(tmp_path / "run/stages/reinforce/qp/weights.safetensors"))
    producer = rejoinder.QueryProducer.load(tmp_path / "run")
    turns = read_labelled(semidqg.settings["data.test"])
    assert producer.evaluate(turns)["f1"] == pytest.approx(stages["reinforce"]["test"]["f1"])
    card, names = (tmp_path / "run/model/README.md").read_text(), {"FOLDER": tmp_path / "run/model"}
    exec(re.search(r"```python\n(.*?)```", card, re.DOTALL)[1], names)
    assert names["query"] == producer.query([{"role": "user", "content": "tell me about owls"}]) != ""


def test_a_producer_learns_to_abstain(semidqg, tmp_path):
    dialogues = [exchange(f"i like {topic}", "so", query=topic) for topic in toys.TOPICS] + [
        exchange("hello", "well")
    ] * 3
    changes = alone(toys.write_chat(tmp_path / "a.jsonl", dialogues * 16)) | {"data.absent_query": "no_search"}
    stages = semidqg.train(tmp_path / "run", changes | {"reinforce.enabled": False, "pseudo_label.threshold": 1})[
        "stages"
    ]
    assert (
        stages["pseudo_label"]["valid"]["abstain_precision"],
        stages["pseudo_label"]["valid"]["abstain_recall"],
    ) == (100, 100)
    producer, conversations = rejoinder.QueryProducer.load(tmp_path / "run"), [each[:1] for each in dialogues[5:7]]
    assert [len(queries) > 0 for queries in producer.queries(conversations, top_k=3)] == [True, False]
    assert producer.query(conversations[1]) == ""
    details = read_json(file := tmp_path / "run/model/rejoinder.json")
    del details["input"]["abstain_from"]  # As the first release stored it.
    write_json(file, details | {"format": 1})
    assert rejoinder.QueryProducer.load(tmp_path / "run").query(conversations[1]) != ""


def test_chinese_from_scratch_has_no_stray_spaces_and_needs_a_tokenizer_that_covers_it(semidqg, tmp_path):
    cities = ["北京", "上海", "南京"]
    dialogues = [exchange(f"{city}好吗", "好", query=f"{city}（天气）new york") for city in cities] * 32
    changes = alone(toys.write_chat(tmp_path / "a.jsonl", [*dialogues, exchange("好🙂", "好", query="好")])) | STAGE_1
    with pytest.raises(rejoinder.RejoinderError, match=r"cannot represent 100% .* train utterances, such as"):
        semidqg.train(tmp_path / "english", changes)
    assert not (tmp_path / "english/stages").exists()
    pieces = [
        "[PAD]",
        "[UNK]",
        "[CLS]",
        "[SEP]",
        "[MASK]",
        *"北京上海南好吗（天气）:",
        "new",
        "york",
        "context",
        "user",
        "response",
    ]
    BertTokenizer({piece: at for at, piece in enumerate(pieces)}).save_pretrained(tmp_path / "bert")
    changes |= {"scratch": {"tokenizer": str(tmp_path / "bert"), "width": 32, "layers": 1}, "input.query_tokens": 12}
    summary = semidqg.train(
        tmp_path / "run",
        changes | {"supervised.epochs": 16, "supervised.learning_rate": 1e-2, "supervised.validations": 1},
    )
    assert summary["stages"]["supervised"]["valid"]["bleu2"] > 90
    assert rejoinder.QueryProducer.load(tmp_path / "run").query(dialogues[1][:1]) == "上海（天气）new york"
    plain = AutoTokenizer.from_pretrained(tmp_path / "run/model")
    assert plain.decode(plain("北京天气").input_ids, skip_special_tokens=True) == "北京天气"
