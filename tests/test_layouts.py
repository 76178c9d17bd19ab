"""Logs in the shapes that other programs write, which must be read right or refused with the cause."""

import json

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rejoinder import RejoinderError
from rejoinder.data.reading import read_dialogues
from rejoinder.data.settings import Columns, ReadSettings
from rejoinder.policies.weasul.history import AGENT, Corpus
from rejoinder.recipes.weasul.data import read_conversations

ASKED, ANSWERED = {"role": "user", "content": "Is it far?"}, {"role": "assistant", "content": "Two miles."}
EXCHANGE = [("user", "Is it far?"), ("assistant", "Two miles.")]


def said(file, **how):
    return [(m.role, m.content) for each in read_dialogues(file, ReadSettings(**how)) for m in each.messages]


def turns(file, **how):
    return [(t.response, t.queries) for each in read_dialogues(file, ReadSettings(**how)) for t in each.turns()]


@given(
    st.sampled_from(["messages", "conversation", "dialog", "turns", "conversations"]),
    st.sampled_from(["role", "speaker", "sender", "from", "author", "type"]),
    st.sampled_from(["content", "text", "message", "utterance", "value"]),
    st.sampled_from([("user", "bot"), ("human", "ai"), ("customer", "agent")]),
    st.sampled_from([str.lower, str.upper, str.title]),
)
def test_a_list_of_messages_is_read_under_any_usual_names(tmp_path_factory, listed, role, text, sides, case):
    messages = [{case(role): case(side), case(text): words} for side, (_, words) in zip(sides, EXCHANGE, strict=True)]
    (file := tmp_path_factory.mktemp("names") / "a.jsonl").write_text(json.dumps({"name": "x", case(listed): messages}))
    assert said(str(file)) == EXCHANGE


@pytest.mark.parametrize(
    "record",
    [
        {"messages": [ASKED, {"role": "assistant", "content": [{"type": "text", "value": "Two miles."}]}]},
        {
            "messages": [
                {"type": "human", "data": {"content": "Is it far?"}},
                {"role": "model", "parts": ["Two miles."]},
            ]
        },
        {"conversations": [ASKED], "chosen": {"from": "gpt", "value": "Two miles."}, "rejected": "Go away."},
        {"prompt": "Is it far?", "chosen": [ASKED, ANSWERED], "rejected": [ASKED]},
        {"prompt": "Is it far?", "completion": "Two miles.", "label": True},
        {"chosen": [ASKED, ANSWERED]},
        {"history": [ASKED], "response": "Two miles."},
    ],
)
def test_other_shapes_of_one_exchange(write, record):
    assert said(write([record])) == EXCHANGE


def test_other_names_are_settings_and_lost_text_is_an_error(write):
    file = write([{"log": [{"who": role, "what": text} for role, text in EXCHANGE]}])
    assert said(file, columns=Columns(messages="log", role="who", content="what")) == EXCHANGE
    for columns, cause in (
        ({}, "unknown format"),
        ({"messages": "log"}, "who speaks"),
        ({"messages": "log", "role": "who"}, "content"),
    ):
        with pytest.raises(RejoinderError, match=cause):
            said(file, columns=Columns(**columns))
    with pytest.raises(RejoinderError, match="has the type 'note'"):
        said(write([{"messages": [{"role": "user", "content": [{"type": "note", "note": "Is it far?"}]}]}]))


def test_a_rejected_reply_is_only_history(write):
    rude = {"role": "assistant", "content": "Go away."}
    file = write(
        [{"messages": [ASKED, rude | {"weight": 0}, ASKED, ANSWERED]}, {"messages": [ASKED, rude], "label": False}]
    )
    assert turns(file) == [("Two miles.", ())]
    (dialogue,) = read_conversations(file)
    vectors = {"vectors": pa.array([0.0] * 4).to_numpy()[:, None], "garbled": None}
    (example,) = Corpus.of([dialogue], **vectors).examples([0], [AGENT], window=9)
    assert (example.text, len(example.history.speakers)) == ("Two miles.", 3)


def test_a_search_inside_a_message_labels_the_reply(write):
    call = {"name": "maps", "arguments": {"query": "distance"}}
    parts = [{"type": "server_tool_use", "name": "maps", "input": call["arguments"]}, {"type": "maps_tool_result"}]
    on_the_server = [ASKED, {"role": "assistant", "content": [*parts, {"type": "text", "text": "Two miles."}]}]
    markup = [f"<tool_call>{json.dumps(call)}</tool_call>", "<tool_response>3 km</tool_response>"]
    inline = [ASKED, {"role": "assistant", "content": markup[0]}, {"role": "user", "content": markup[1]}, ANSWERED]
    file = write([{"messages": on_the_server}, {"messages": inline}])
    assert turns(file, search_tools=("maps",)) == [("Two miles.", ("distance",))] * 2


@pytest.mark.parametrize("exchanges", [1, 2])
def test_a_system_that_answers_is_not_taken_for_instructions(write, exchanges):
    file = write("chat id;Author;Text\n" + "1;USER;Is it far?\n1;SYSTEM;Two miles.\n" * exchanges, "a.csv")
    with pytest.raises(RejoinderError, match=r"data\.assistant_roles=\[system\]"):
        said(file)
    assert said(file, assistant_roles=("system",)) == EXCHANGE * exchanges


def test_a_missing_column_a_missing_assistant_and_a_first_line_that_is_not_json_are_named(write, caplog):
    with pytest.raises(RejoinderError, match="no role column among chat_id, who, text"):
        said(write("chat_id,who,text\n1,user,Hi\n", "a.csv"))
    assert said(write([{"messages": [ASKED]}])) and "no assistant turn" in caplog.text
    file = write("# an export\n" + json.dumps({"messages": [ASKED, ANSWERED]}), "a.jsonl")
    with pytest.raises(RejoinderError, match="line 1: not valid JSON"):
        said(file)
    assert said(file, skip_bad=True) == EXCHANGE


@pytest.mark.parametrize(
    ("later", "earlier", "clear"),
    [
        ("3/14/2025 10:00", "3/14/2025 9:59", True),
        ("02.04.2025", "13.03.2025", True),
        ("3/4/2025 1:00 PM", "3/4/2025 11:00 AM", True),
        ("4/3/2025", "3/4/2025", False),
    ],
)
def test_dates_order_rows_unless_their_reading_matters(write, later, earlier, clear):
    file = write(f"chat_id,sent,role,text\n1,{later},bot,Two miles.\n1,{earlier},user,Is it far?\n", "a.csv")
    if clear:
        assert said(file, columns=Columns(order="sent")) == EXCHANGE
    else:
        with pytest.raises(RejoinderError, match="the day or the month"):
            said(file, columns=Columns(order="sent"))


@pytest.mark.parametrize(("history", "answer"), [("History", {}), ("Context", {"Answer": "Two miles."})])
def test_a_rewritten_question_is_the_query(write, history, answer):
    file = write([{history: ["The zoo?", "It is open."], "Question": "Is it far?", "Rewrite": "zoo distance"} | answer])
    assert said(file)[1:3] == [("assistant", "It is open."), EXCHANGE[0]]
    assert turns(file) == [(answer.get("Answer", ""), ("zoo distance",))]


@pytest.mark.parametrize("writer", [pa.ipc.new_stream, pa.ipc.new_file])
def test_a_saved_dataset(tmp_path, writer):
    table = pa.Table.from_pylist([{"messages": [ASKED, ANSWERED]}])
    (folder := tmp_path / "saved/train").mkdir(parents=True)
    (folder / "state.json").write_text("{}")
    with writer(shard := folder / "data-00000-of-00001.arrow", table.schema) as stream:
        stream.write_table(table)
    assert said(str(shard)) == said(str(folder)) == EXCHANGE
    with pytest.raises(RejoinderError, match="several splits"):
        said(str(folder.parent))


def test_a_very_long_dialogue_is_learned_in_pieces_that_teach_no_false_ending(write):
    pieces = [each.messages for each in read_conversations(write([{"messages": [ASKED, ANSWERED] * 2500}]))]
    assert sum(map(len, pieces)) == 5000 and max(map(len, pieces)) <= 104
    assert [piece[-1].role for piece in pieces] == ["user"] * (len(pieces) - 1) + ["assistant"]
