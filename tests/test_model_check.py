"""A pretrained model either trains as its own forward pass says, or is refused by name before any training."""

import io

import pytest
import sentencepiece
import torch
from transformers import AutoConfig, AutoModelForCausalLM
from transformers.integrations import hub_kernels

from rejoinder import RejoinderError
from rejoinder.policies.engine.language_models import load_tokenizer
from rejoinder.policies.engine.model_check import check_model
from rejoinder.recipes.pretrained import gather_language_model
from tests import toys

SHAPE = {"vocab_size": 40, "hidden_size": 16, "num_hidden_layers": 2, "intermediate_size": 16, "initializer_range": 0.5}
HEADS = {"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 8}
HYBRID = {f"linear_{name}": 4 for name in ("key_head_dim", "value_head_dim", "num_key_heads", "num_value_heads")}


def saved(folder, kind, **shape):
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(AutoConfig.for_model(kind, **SHAPE | shape)).save_pretrained(folder)
    toys.word_tokenizer(toys.WORDS, "$A").save_pretrained(folder)
    return folder


def test_a_hybrid_of_attention_and_recurrence_trains(tmp_path):
    layers = {"layer_types": ["linear_attention", "full_attention"]}
    assert check_model("it", saved(tmp_path, "qwen3_5_text", **HEADS, **HYBRID, **layers), 8, 8, "it") is None


@pytest.mark.parametrize(
    ("kind", "shape", "cause"),
    [
        ("mamba", {}, r"`it` \(mamba\) cannot be trained here"),
        ("llama", HEADS | {"max_position_embeddings": 12}, "has 12 positions, and this run needs 16. Lower the budget"),
        ("llama", HEADS | {"vocab_size": 20}, "has embeddings for 20"),
    ],
)
def test_a_model_that_cannot_train_is_refused(tmp_path, kind, shape, cause):
    with pytest.raises(RejoinderError, match=cause):
        check_model("it", saved(tmp_path, kind, **shape), 8, 8, "the budget")


def test_each_recipe_checks_its_model_before_it_trains(toy, tmp_path):
    setting = "model" if toy.settings["recipe"] == "semidqg" else "agent.model"
    with pytest.raises(RejoinderError, match="has embeddings for 20"):
        toy.train(tmp_path / "run", {setting: str(saved(tmp_path / "base", "llama", **HEADS, vocab_size=20))})
    assert not (tmp_path / "run/stages").exists()


def test_an_adapters_folder_is_named(write, tmp_path):
    write("{}", "adapter_config.json")
    with pytest.raises(RejoinderError, match="is an adapter"):
        gather_language_model(str(tmp_path), tmp_path / "links")


def test_a_checkpoint_with_only_a_sentencepiece_file_loads(tmp_path):
    toys.tiny_t5(200).save_pretrained(tmp_path / "t5")
    options = {"vocab_size": 40, "pad_id": 0, "eos_id": 1, "unk_id": 2, "bos_id": -1, "minloglevel": 2}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(toys.WORDS), model_writer=(pieces := io.BytesIO()), hard_vocab_limit=False, **options
    )
    (tmp_path / "t5/spiece.model").write_bytes(pieces.getvalue())
    gather_language_model(str(tmp_path / "t5"), tmp_path / "links")
    tokenizer = load_tokenizer(tmp_path / "links")
    assert tokenizer.decode(tokenizer("tea").input_ids, skip_special_tokens=True) == "tea"


def test_no_kernel_is_fetched_from_the_hub():
    assert not hub_kernels.is_env_variable_true("USE_HUB_KERNELS", default="YES")
