import pytest
from hypothesis import given
from hypothesis import strategies as st
from transformers import T5Tokenizer

from rejoinder.data.records import Message, Turn
from rejoinder.policies.engine.vocabulary import Vocabulary
from rejoinder.policies.query.input import QueryInput
from rejoinder.policies.settings import InputSettings
from tests import toys

TOKENIZER = toys.word_tokenizer(toys.WORDS, "$A </s>")
INPUT = QueryInput(
    TOKENIZER,
    InputSettings(source_tokens=16, message_tokens=None, context_tokens=5, response_tokens=5, query_tokens=3),
)


SHORTENING = QueryInput(
    TOKENIZER, InputSettings(source_tokens=48, message_tokens=8, context_tokens=5, response_tokens=5)
)


def source(*texts, context="", with_response=False, reader=INPUT):
    messages = tuple(Message(("assistant", "user")[(len(texts) - 1 - at) % 2], text) for at, text in enumerate(texts))
    return reader.sources([Turn(0, len(texts) - 1, context, messages)], with_response)[0]


def test_format():
    assert source("Tea?", "jazz", context="Owls")[::2] == ("context: owls user: tea?", False)
    assert source("Tea?", "jazz", with_response=True).text == "context: user: tea? response: jazz"


def test_the_oldest_turns_go_first():
    found = source("tea tea tea", "chess chess chess", "jazz jazz jazz", "snow snow snow", "")
    assert found.text == "context: assistant: jazz jazz jazz user: snow snow snow"
    assert found.truncated


def test_with_no_shortening_a_long_newest_turn_keeps_its_end_and_a_long_response_its_start():
    found = source("tea " * 500 + "rome", "jazz " + "owls " * 500, context="snow " * 50, with_response=True)
    assert found.text == "context: snow snow snow user: " + "tea " * 7 + "rome response: jazz owls owls"


def test_the_opening_stands_in_for_a_missing_context_and_only_earlier_tool_results_are_seen():
    reader = QueryInput(
        TOKENIZER,
        InputSettings(source_tokens=18, message_tokens=None, context_tokens=4, opening_as_context=True, tool_tokens=3),
    )
    said = [("user", "tea now so"), ("assistant", "well"), ("user", "so"), ("assistant", "jazz"), ("user", "snow")]
    messages = tuple(
        Message(role, text, before=({"role": "tool", "content": "owls rome"},) * (role == "assistant"))
        for role, text in said
    )
    texts = [each.text for each in reader.sources([Turn(0, at, "", messages) for at in (1, 5)])]
    assert texts == ["context: user: tea now so", "context: tea now user: so tool: owls assistant: jazz user: snow"]


def test_typed_special_tokens_stay_text():
    assert source("tea </s> jazz", "").tokens.count(INPUT.end) == 1


@pytest.mark.parametrize(("query", "length"), [("tea", 2), ("tea jazz owls rome", 3)])
def test_targets_always_end(query, length):
    assert (len(INPUT.target(query)), INPUT.target(query)[-1]) == (length, INPUT.end)


@given(st.lists(st.text("ab é,北", max_size=80), min_size=2, max_size=8), st.text("ab ", max_size=40))
def test_budgets_hold_and_qp_never_sees_the_response(texts, context):
    qp, ra = (source(*texts, context=context, with_response=flag) for flag in (False, True))
    assert len(qp.tokens) <= 16
    assert len(ra.tokens) <= 21
    assert ra.text.startswith(qp.text)
    assert qp == source(*texts[:-1], "another response", context=context)


def test_earlier_skips_are_told_and_no_query_or_own_label_is():
    reader = QueryInput(TOKENIZER, InputSettings(earlier_skips=2))
    replies = tuple(Message("assistant", "tea", queries) for queries in ((), (), None, ("rome",), ()))
    texts = [reader.sources([Turn(0, at, "", replies)])[0].text for at in (0, 3, 4)]
    assert [text.partition("context:")[0] for text in texts] == [
        "",
        "skipped:" + " skip" * 4 + " ",
        "skipped: skip skip ",
    ]
    assert "rome" not in texts[2]


def test_a_long_answer_is_shortened_and_the_question_before_it_stays():
    found = source("tell me about chess", "jazz " + "owls " * 100 + "snow", "is that great", "", reader=SHORTENING)
    assert found.text.startswith("context: user: tell me about chess assistant: jazz owls")
    assert found.text.endswith("owls snow user: is that great") and found.truncated and len(found.tokens) >= 44


def test_a_pasted_log_loses_its_middle_and_not_the_question_at_either_end():
    text = source("tell me about rome\n" + "so well " * 400 + "is that great", "", reader=SHORTENING).text
    assert text.startswith("context: user: tell me about rome so") and text.endswith("is that great")


@given(st.lists(st.text("ab é,北", max_size=300), min_size=2, max_size=12), st.text("ab ", max_size=40))
def test_shortening_keeps_to_the_budget_and_to_the_last_three_messages(texts, context):
    found = source(*texts, context=context, reader=SHORTENING)
    assert len(found.tokens) <= 48
    assert found.text.count("user:") + found.text.count("assistant:") >= min(3, len(texts) - 1)


@pytest.mark.parametrize("typed", ["</s>", "<pad>", "<extra_id_0>"])
def test_a_special_token_stays_text_in_a_tokenizer_that_has_it_as_a_piece(typed):
    pieces = ["<pad>", "</s>", "<unk>", "▁", *"<>/_0adeinoprstx", "<extra_id_0>"]
    tokenizer = T5Tokenizer([(piece, -1.0) for piece in pieces], extra_ids=1)
    reader, special = QueryInput(tokenizer, InputSettings()), {0, 1, pieces.index("<extra_id_0>")}
    vocabulary = Vocabulary(tokenizer.backend_tokenizer)
    for tokens in (
        reader.prompts([f"a {typed}"])[0],
        reader.target(f"a {typed}"),
        vocabulary.encode([f"a {typed}"])[0],
    ):
        assert not special & set(tokens[:-1]) and reader.texts([tokens]) == [f"a {typed}"]


def test_a_chat_model_ends_its_query_as_its_template_ends_a_turn():
    tokenizer = toys.word_tokenizer([*toys.WORDS, "<end>"], "$A")
    tokenizer.add_special_tokens({"additional_special_tokens": ["<end>"]})
    tokenizer.chat_template = toys.CHAT_TEMPLATE.replace("</s>", "<end>")
    assert QueryInput(tokenizer, InputSettings(), causal=True).target("tea")[-1] == tokenizer.get_vocab()["<end>"]
