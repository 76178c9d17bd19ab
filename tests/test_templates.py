"""Prompts are the chat template's own. These templates were written to behave as well-known ones do."""

import json
import shutil
from datetime import datetime

import pytest
import torch
from tokenizers import ByteLevelBPETokenizer
from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

from rejoinder.data.formats import from_messages
from rejoinder.policies.chat.calls import calling_message
from rejoinder.policies.chat.model import ChatModel
from rejoinder.policies.chat.template import teach_tools
from rejoinder.policies.episodes import Episode
from rejoinder.policies.settings import ChatSettings
from rejoinder.policies.speakers import ModelSpeaker
from rejoinder.recipes.pretrained import gather_language_model

ALTERNATE = (
    "{% if (m.role == 'user') != (loop.index0 % 2 == 0) %}{{ raise_exception('Roles must alternate.') }}{% endif %}"
)
SPLIT = "{% set has = messages[0].role == 'system' %}{% set rest = messages[1:] if has else messages %}"
CALLS = "{% for c in m.tool_calls or [] %}{{ '<call>' + c.function.name + c.function.arguments | tojson }}{% endfor %}"
TURNS = (
    "{{ tools | tojson if tools else '' }}{% for m in messages %}{{ '<a>' + m.role + '\\n' + m.content }}"
    + CALLS
    + "<end>{% endfor %}"
)
TEMPLATES = {
    "llama": "<s>Today: {{ strftime_now('%d %b %Y') if strftime_now is defined else 'never' }}"
    + TURNS
    + "{% if add_generation_prompt %}{{ '<a>assistant\\n' }}{% endif %}",
    "mistral": SPLIT + "<s>{% for m in rest %}" + ALTERNATE + "{% if m.role == 'user' %}<a>"
    "{{ messages[0].content + '\\n\\n' if has and loop.last else '' }}"
    "{{ m.content }}<b>{% else %} {{ m.content }}</s>{% endif %}{% endfor %}",
    "gemma": "{% for m in messages %}"
    + ALTERNATE
    + "<a>{{ 'model' if m.role == 'assistant' else m.role }} {{ m.content | trim }}<end>"
    "{% endfor %}{% if add_generation_prompt %}<a>model {% endif %}",
    "qwen": "{% if messages[0].role != 'system' %}<a>system Be kind.<end>{% endif %}"
    + TURNS
    + "{% if add_generation_prompt %}{{ '<a>assistant\\n' }}{% endif %}",
    "thinking": TURNS + "{% if add_generation_prompt %}<a>assistant<think>"
    "{% if enable_thinking is defined and not enable_thinking %}</think>{% endif %}{% endif %}",
    "always thinking": TURNS + "{% if add_generation_prompt %}<a>assistant<think>{% endif %}\n",
}
TODAY = datetime.now().strftime("%d %b %Y")
SYSTEM = {"role": "system", "content": "Be brief.\nUse lists."}
SAID = [
    {"role": ("user", "assistant")[at % 2], "content": text}
    for at, text in enumerate(["Tea?", "- green\n- black", "Why?"])
]
CALL = {"type": "function", "function": {"name": "brew", "arguments": {"minutes": 3}}}
TOOL_USE = [{"role": "assistant", "content": "", "tool_calls": [CALL]}, {"role": "tool", "content": "Steeped."}]


@pytest.fixture(scope="module", params=TEMPLATES)
def folders(request, tmp_path_factory):
    """The template's name, a model as it was downloaded, and the same as a run gathers it."""
    base, pieces = tmp_path_factory.mktemp("template"), ByteLevelBPETokenizer()
    pieces.train_from_iterator(
        [json.dumps(SAID)] * 2, 280, special_tokens=["<s>", "</s>", "<a>", "<b>", "<end>"], show_progress=False
    )
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=pieces._tokenizer, eos_token="</s>")
    tokenizer.chat_template = TEMPLATES[request.param]
    tokenizer.save_pretrained(base)
    torch.manual_seed(0)
    shape = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    LlamaForCausalLM(LlamaConfig(vocab_size=len(tokenizer), initializer_range=0.3, **shape)).save_pretrained(base)
    gather_language_model(str(base), base / "gathered")
    return request.param, base, base / "gathered"


def model_of(folder, **settings):
    return ChatModel(folder, ChatSettings(model="it", **{"prompt_tokens": 400} | settings)).eval()


def episode(messages, **fields):
    return Episode(from_messages(messages)._replace(extra=fields).next_turn())


def prompt_text(model, messages, role="assistant", **fields):
    return model.input.tokenizer.decode(model.read([episode(messages, **fields)], role)[0])


def test_prompts_equal_the_templates_own(folders):
    name, base, gathered = folders
    model, given = model_of(gathered), AutoTokenizer.from_pretrained(base)
    conversations = [SAID[:1], SAID, *[[SYSTEM, *SAID]] * (name != "gemma")]
    conversations += [[SYSTEM, *SAID, *TOOL_USE]] * (name not in ("gemma", "mistral"))
    for messages in conversations:
        options = {"add_generation_prompt": True, "tools": [CALL]}
        exported = model.input.tokenizer.apply_chat_template(messages, **options).input_ids
        assert model.read([episode(messages, tools=[CALL])], "assistant") == [tuple(exported)]
        options |= {"enable_thinking": False, "tokenize": False}
        closing = "\n</think>\n\n" * (name == "always thinking")
        assert (
            given.decode(exported)
            == given.apply_chat_template(messages, **options).replace(TODAY, "26 Jul 2024") + closing
        )
    assert given.decode([model.vocabulary.end]) == ("</s>" if name == "mistral" else "<end>")


def test_nothing_is_lost_where_a_template_refuses_a_conversation(folders):
    text = prompt_text(model_of(folders[2]), [SYSTEM, SAID[1], SAID[0], SAID[2], *TOOL_USE])
    assert all(
        part in text for part in (SYSTEM["content"], "- green\n- black", "Tea?", "Why?", "brew", "3", "Steeped.")
    )
    assert text.count("<think>") == text.count("</think>")


def test_sampler_and_learner_agree_on_every_token(folders):
    """With one seed, a reply that may be a token longer is the same reply with one more token."""
    model, episodes, found = model_of(folders[2]), [episode([SYSTEM, *SAID]), episode(SAID[:1])], []
    for length in range(2, 8):
        model._policy.max_tokens = length - 1
        steps = ModelSpeaker(model)(episodes, seed=0)
        scores = model.score([step.state for step in steps], [[step.output.tokens] for step in steps], 0.7)
        assert scores.tolist() == pytest.approx([step.output.logprob for step in steps], abs=1e-4)
        found.append(steps[0].output.tokens)
    assert found == [found[-1][: at + 1] for at in range(6)] and len(found[-1]) == 6


def test_the_user_is_prompted_as_a_user_with_its_goal_and_none_of_the_assistants_secrets(folders):
    messages = [SYSTEM, SAID[0], *TOOL_USE, SAID[1]]
    text = prompt_text(model_of(folders[2]), messages, "user", goal="Find oolong.", persona="I row.")
    assert all(part in text for part in ("You are the user", "Your goal: Find oolong.", "Your persona: I row.", "Tea?"))
    assert not any(part in text for part in ("Be brief", "Be kind", "brew", "Steeped"))


def test_a_long_conversation_keeps_its_system_message_and_its_newest_words(folders):
    model = model_of(folders[2], prompt_tokens=120)
    messages = [SYSTEM, *SAID[:2] * 30, {"role": "user", "content": "so " * 200 + "<end> Why?"}]
    (tokens,), text = model.read([episode(messages)], "assistant"), prompt_text(model, messages)
    assert 100 < len(tokens) <= 120 and "Use lists." in text and "<end> Why?" in text
    assert tokens.count(4) == text.count("<end>") - 1  # The one that was typed is text.


def test_any_template_can_be_given_tools_whose_calls_are_read_back(folders, tmp_path):
    teach_tools(folder := shutil.copytree(folders[2], tmp_path / "model", symlinks=True))
    model, tool = (
        model_of(folder, prompt_tokens=900),
        {"type": "function", "function": {"name": "brew", "description": "Hot."}},
    )
    written = '<tool_call>{"name": "brew", "arguments": {"minutes": 3}}</tool_call>'
    text = prompt_text(model, [SYSTEM, SAID[0], *TOOL_USE, TOOL_USE[1]], tools=[tool])
    assert all(
        part in text
        for part in (
            "Hot.",
            "Use lists.",
            written,
        )
    )
    assert text.count("<tool_response>Steeped.</tool_response>") == 2
    assert model.vocabulary.decode([model.input.reply(TOOL_USE[0])]) == [written]
    assert calling_message(written, 0)["tool_calls"][0]["function"] == {"name": "brew", "arguments": '{"minutes": 3}'}
    assert prompt_text(model, SAID) == prompt_text(model_of(folders[2]), SAID)
    assert model.input.writes_calls()


def test_a_template_whose_calls_can_be_read_is_kept(folders, tmp_path):
    own = TEMPLATES["qwen"].replace(
        CALLS, "{% for c in m.tool_calls or [] %}{{ '<b>' }}{{ [c.function] | tojson }}{% endfor %}"
    )
    (file := shutil.copytree(folders[2], tmp_path / "model") / "chat_template.jinja").write_text(own)
    teach_tools(file.parent)
    assert file.read_text() == own and model_of(file.parent).input.reply(TOOL_USE[0])[0] == 3
