"""Tiny models and tasks that train in seconds and download nothing."""

import json
import random

import torch
from safetensors.numpy import load_file
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors
from transformers import (
    BertConfig,
    BertModel,
    GPT2Config,
    GPT2LMHeadModel,
    PreTrainedTokenizerFast,
    T5Config,
    T5ForConditionalGeneration,
)

from rejoinder.policies.engine.interface import Candidate
from rejoinder.policies.engine.vocabulary import Vocabulary
from rejoinder.policies.episodes import Episode, Step

TOPICS = ["tea", "chess", "jazz", "snow", "owls", "rome"]
ALIASES = ["leaves", "rooks", "saxophones", "sledges", "hoots", "forums"]
FILLER = ["so", "well", "today", "hello", "friend", "now"]
WORDS = [*TOPICS, *ALIASES, *FILLER, *"i like that is great tell me about user assistant context response :".split()]  # noqa: SIM905
CHAT_TEMPLATE = "{% for m in messages %}<s> {{ m.role }} {{ m.content }} </s> {% endfor %}<s> assistant"
STAGE_1 = {"supervised": {"max_steps": 2, "validations": 1}, "pseudo_label.enabled": False, "reinforce.enabled": False}
BRIEF = STAGE_1 | {"reinforce.enabled": True, "reinforce.max_steps": 1}
"""Changes that make the toy query producer's run as short as it can be."""


def word_tokenizer(words, template):
    vocabulary = {word: index for index, word in enumerate(["<pad>", "</s>", "<unk>", "<s>", *words])}
    tokenizer = Tokenizer(models.WordLevel(vocabulary, unk_token="<unk>"))
    tokenizer.normalizer = normalizers.Lowercase()
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.decoder = decoders.WordPiece(cleanup=False)
    tokenizer.post_processor = processors.TemplateProcessing(template, special_tokens=[("</s>", 1), ("<s>", 3)])
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="<pad>", eos_token="</s>", unk_token="<unk>")


def vocabulary(size):
    """Of the words w0, w1 and so on."""
    tokenizer = Tokenizer(models.WordLevel({f"w{index}": index for index in range(size)}))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    return Vocabulary(tokenizer)


def tiny_t5(vocabulary_size=4 + len(WORDS), **changes):  # noqa: B008
    torch.manual_seed(0)
    shape = {"d_model": 32, "d_kv": 8, "d_ff": 64, "num_layers": 2, "num_heads": 4, "decoder_start_token_id": 0}
    return T5ForConditionalGeneration(T5Config(vocab_size=vocabulary_size, **shape | changes)).eval()


def tiny_causal(folder, template, positions=128):
    """With or without a chat template."""
    torch.manual_seed(0)
    tokenizer = word_tokenizer(WORDS, "$A")
    tokenizer.add_special_tokens({"bos_token": "<s>"})
    tokenizer.chat_template = CHAT_TEMPLATE if template else None
    tokenizer.save_pretrained(folder)
    shape = {"n_embd": 32, "n_layer": 2, "n_head": 4, "n_positions": positions, "initializer_range": 0.2}
    GPT2LMHeadModel(GPT2Config(vocab_size=len(tokenizer), bos_token_id=3, eos_token_id=1, **shape)).save_pretrained(
        folder
    )
    return folder


def write_chat(path, dialogues):
    path.write_text("".join(json.dumps({"messages": messages}) + "\n" for messages in dialogues))
    return str(path)


def _query_dialogue(rng, in_domain, labelled):
    """Out of the labelled domain the user names a topic by an alias, which only the response explains."""
    topic = rng.randrange(len(TOPICS))
    mention = rng.choice([TOPICS[topic], "that"]) if in_domain else ALIASES[topic]
    opening = " ".join([*rng.sample(FILLER, rng.randrange(3)), "i like", mention])
    reply = {"role": "assistant", "content": f"{TOPICS[topic]} is great"}
    return [{"role": "user", "content": opening}, reply | ({"query": TOPICS[topic]} if labelled else {})]


def semidqg_settings(folder):
    tiny_t5(num_layers=1).save_pretrained(folder / "t5")
    word_tokenizer(WORDS, "$A </s>").save_pretrained(folder / "t5")
    rng = random.Random(0)
    files = {
        "train": (192, True, True),
        "unlabeled": (192, False, False),
        "valid": (48, False, True),
        "test": (24, False, True),
    }
    data = {
        f"data.{name}": write_chat(
            folder / f"queries-{name}.jsonl", [_query_dialogue(rng, *kind) for _ in range(count)]
        )
        for name, (count, *kind) in files.items()
    }
    return data | {
        "recipe": "semidqg",
        "model": str(folder / "t5"),
        "keep_better": False,
        "data.drop_leaks": False,  # The toy has so few dialogues that every split repeats them.
        "input.query_tokens": 4,
        "dropout": 0.02,
        "supervised.epochs": 6,
        "supervised.learning_rate": 3e-3,
        "pseudo_label.threshold": 0,
        "pseudo_label.epochs": 2,
        "pseudo_label.learning_rate": 5e-3,
        "reinforce.epochs": 3,
        "reinforce.candidates": 4,
        "reinforce.search": "sample",
        "overlap.chunk_size": 8,
        "resources.threads": 1,
        "resources.cache_gb": 0,
    }


def small_talk(rng):
    """The assistant keeps to the user's topic, and says something new each time, but for a dull habit."""
    topic, remarks = rng.choice(TOPICS), rng.sample(FILLER, 3)
    texts = []
    for turn in range(rng.choice([2, 3])):
        texts += [["i like {}", "tell me about {}", "that {} is great"][turn].format(topic), f"{topic} {remarks[turn]}"]
    if rng.random() < 0.3:
        texts[1] = "ok"
    return [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(texts)]


def tiny_sentence_encoder(folder, seed=0, words=WORDS):
    torch.manual_seed(seed)
    shape = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
    model = BertModel(BertConfig(vocab_size=4 + len(words), **shape))
    vectors = model.embeddings.word_embeddings.weight.data
    vectors[4:].normal_()
    model.save_pretrained(folder)
    word_tokenizer(words, "<s> $A </s>").save_pretrained(folder)
    return folder


def weasul_settings(folder):
    rng = random.Random(0)
    data = {
        f"data.{name}": write_chat(folder / f"chat-{name}.jsonl", [small_talk(rng) for _ in range(count)])
        for name, count in {"train": 160, "valid": 96, "test": 16}.items()
    }
    return data | {
        "recipe": "weasul",
        "sentence_encoder": str(tiny_sentence_encoder(folder / "sentences")),
        "keep_better": False,
        "data.drop_leaks": False,  # The toy has so few dialogues that every split repeats them.
        "agent.width": 32,
        "agent.heads": 2,
        "agent.encoder_layers": 1,
        "agent.decoder_layers": 1,
        "agent.vocabulary": 384,
        "agent.reply_tokens": 6,
        "agent.temperature": 1.0,
        "self_play.turns": 3,
        "self_play.candidates": 3,
        "agent.dropout": 0.02,
        "quality.weight": 0.3,
        "supervised.epochs": 20,
        "supervised.learning_rate": 5e-3,
        "user.epochs": 2,
        "user.learning_rate": 5e-3,
        "weak_supervision.epochs": 3,
        "weak_supervision.batch_size": 16,
        "weak_supervision.learning_rate": 2e-3,
        "weak_supervision.policy_weight": 5,
        "weak_supervision.actions": "in_context",
        "weak_supervision.corrupted_pairs": True,
        "weak_supervision.estimator_warmup": 3,
        "weak_supervision.perplexity_tolerance": 1.0,
        "overlap.chunk_size": 8,
        "resources.threads": 1,
        "resources.cache_gb": 0,
    }


def final_weights(run):
    (file,) = (run / "model").glob("*.safetensors")
    return load_file(file)


def same_run(first, second):
    """The same final weights, bit for bit, and the same figures at every validation of every task."""

    def facts(run):
        weights = {name: array.tobytes() for name, array in final_weights(run).items()}
        return weights, {
            file.relative_to(run): json.loads(file.read_text())["result"] for file in run.rglob("result.json")
        }

    return facts(first) == facts(second)


def one_step(turn, *candidates, state=None, advantages=None):
    """A group with an episode for each candidate."""
    steps = [Step(each, state) for each in candidates]
    for step, advantage in zip(steps, advantages or (), strict=False):
        step.advantage = advantage
    return [Episode(turn).take(step) for step in steps]


def spoken(*texts):
    return [Candidate((1,), 0.0, False, text) for text in texts]


def agent_settings(folder):
    tasks = write_chat(
        folder / "tasks.jsonl", [[{"role": "user", "content": f"i like {each}"}] for each in ALIASES] * 2
    )
    return {
        "agent.model": str(tiny_causal(folder / "base", template=True)),
        "agent.prompt_tokens": 64,
        "agent.reply_tokens": 2,
        "agent.temperature": 1.5,
        "measured_temperature": 1.5,
        "data.train": tasks,
        "data.valid": tasks,
        "keep_better": False,
        "reinforce.epochs": 8,
        "reinforce.batch_size": 4,
        "reinforce.learning_rate": 1e-2,
        "reinforce.validations": 1,
        "resources.threads": 1,
        "resources.samplers": 1,
    }


ASPECTS = ["price", "hours", "rules", "history"]


def _help_desk(rng, labelled):
    """The second question names no topic, and uses a word for its aspect that no passage has."""
    topic, aspects = rng.choice(TOPICS), rng.sample(range(4), 2)
    asked = [f"tell me about {topic} {ASPECTS[aspects[0]]}", f"{FILLER[aspects[1]]} {FILLER[aspects[1]]} that ?"]
    messages = []
    for text, aspect in zip(asked, aspects, strict=True):
        label = {"relevant": [f"{topic}-{aspect}"]} if labelled else {}
        messages += [
            {"role": "user", "content": text},
            {"role": "assistant", "content": f"{topic} {ASPECTS[aspect]} is great", **label},
        ]
    thanks = [{"role": "user", "content": "i like user"}, {"role": "assistant", "content": "ok", "relevant": []}]
    return messages + thanks * (labelled and rng.random() < 0.5)


def rag_settings(folder):
    rng = random.Random(0)
    passages = [
        {"_id": f"{t}-{at}", "title": t, "text": f"{each} of {t}"} for t in TOPICS for at, each in enumerate(ASPECTS)
    ]
    (folder / "passages.jsonl").write_text("".join(json.dumps(each) + "\n" for each in passages))
    for name, count in {"logs": 80, "train": 60, "test": 30}.items():
        write_chat(folder / f"{name}.jsonl", [_help_desk(rng, name != "logs") for _ in range(count)])
    brief = {"min_steps": 0, "epochs": 12, "learning_rate": 2e-2}
    return {
        "preset": "semidqg-rag-cpu",
        "rag.sentence_encoder": str(tiny_sentence_encoder(folder / "sentences", words=[*WORDS, *ASPECTS])),
        "data": {"unlabeled": str(folder / "logs.jsonl"), "test": str(folder / "test.jsonl"), "drop_leaks": False},
        "search.pages": str(folder / "passages.jsonl"),
        "pool_precision": "fp32",
        "supervised": brief,
        "pseudo_label": brief,
        "reinforce": {"min_steps": 0, "batch_size": 16},
        "resources": {"threads": 1, "samplers": 1, "cache_gb": 0},
    }
