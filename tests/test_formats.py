"""Each format, on records written for these tests."""

import csv
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rejoinder import RejoinderError
from rejoinder.data.formats.chat import as_chat
from rejoinder.data.reading import read_dialogues, read_labelled
from rejoinder.data.settings import Columns, ReadSettings


@pytest.fixture
def read(write):
    def read(content, name="data", **how):
        """Whatever is read must come back the same from `data convert`."""
        found = list(read_dialogues(write(content, name), ReadSettings(**how)))
        assert list(read_dialogues(write([as_chat(each) for each in found], "converted"))) == found
        return found

    return read


def brief(dialogue):
    return [(message.role[0], message.content, message.queries) for message in dialogue.messages]


def call(name, **arguments):
    return {"type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}


def test_a_search_call_labels_its_reply_and_never_enters_that_turns_history(read):
    messages = [
        {"role": "developer", "content": [{"type": "text", "text": "Be brief."}]},
        {"role": "user", "content": [{"type": "text", "text": "Owls?"}, {"type": "image_url", "image_url": {}}]},
        {"role": "user", "content": ""},
        {"role": "assistant", "content": "Looking up barn owls.", "tool_calls": [call("web", query="barn owl")]},
        {"role": "tool", "content": "Tyto alba"},
        {"role": "assistant", "content": None, "tool_calls": [call("clock")]},
        {"role": "tool", "content": {"hour": 3}},
        {"role": "assistant", "content": "They are pale.", "rating": 5},
        {"role": "assistant", "content": "Anything else?"},
    ]
    (dialogue,) = read([{"messages": messages, "site": "zoo"}], search_tools=("web",))
    first, second = dialogue.turns()
    assert (first.context, first.queries, first.extra) == ("Be brief.", ("barn owl",), {"site": "zoo"})
    assert [(m.content, m.tool_text) for m in first.history()] == [("Owls?", ""), ("", "")]
    assert (second.history()[-1].tool_text, second.history()[-1].extra) == ('Tyto alba {"hour": 3}', {"rating": 5})
    assert not second.labelled
    with pytest.raises(RejoinderError, match=r"line 1: a call of clock has no argument 'query'"):
        read([{"messages": messages}], search_tools=("clock",))


def test_tool_use_as_parts_and_sharegpt_read_alike(read):
    parts = [
        {"role": "user", "content": "Owls?"},
        {"role": "assistant", "content": [{"type": "tool_use", "name": "web", "input": {"q": "owl"}}]},
        {"role": "user", "content": [{"type": "tool_result", "content": [{"type": "text", "text": "A bird."}]}]},
        {"role": "assistant", "content": "Birds."},
    ]
    search = json.dumps({"name": "web", "arguments": {"q": "owl"}})
    said = [("human", "Owls?"), ("function_call", search), ("observation", "A bird."), ("gpt", "Birds.")]
    records = [{"messages": parts}, {"conversations": [{"from": who, "value": text} for who, text in said]}]
    first, second = (read([r | {"system": "Hi"}], search_tools=("web",), search_argument="q") for r in records)
    assert first == second and brief(first[0]) == [("u", "Owls?", None), ("a", "Birds.", ("owl",))]


@pytest.mark.parametrize(("absent", "expected"), [("unlabelled", None), ("no_search", ())])
def test_no_search_and_no_label(read, absent, expected):
    replies = [{"query": []}, {"query": None}, {}, {"query": " "}]
    (found,) = read([{"messages": [{"role": "assistant", "content": "x"} | r for r in replies]}], absent_query=absent)
    assert [message.queries for message in found.messages] == [(), None, expected, expected]


ROWS = [
    ["Conversation ID", "Turn", "Speaker", "Text", "Query", "page"],
    ["007", "10", "Agent", 'Yes; "green",\nmostly', '["tea", "green tea"]', "Tea"],
    ["8", "1", "customer", "=1+1", "", ""],
    ["007", "9", "user", "Tea?", "", ""],
    ["8", "2", "bot", "Two.", "[]", ""],
]


@pytest.mark.parametrize(
    ("delimiter", "name", "above"), [(",", "a.csv", ""), (";", "a.CSV", "Export\n\n"), ("\t", "a.tsv", "")]
)
def test_a_row_for_each_message(read, delimiter, name, above):
    csv.writer(text := io.StringIO(), delimiter=delimiter).writerows([*ROWS, [""] * 6])
    first, second = read("\ufeff" + above + text.getvalue(), name)
    assert (first.id, first.messages[1].extra) == ("007", {"page": "Tea"})
    assert brief(first) == [("u", "Tea?", None), ("a", 'Yes; "green",\nmostly', ("tea", "green tea"))]
    assert brief(second) == [("u", "=1+1", None), ("a", "Two.", ())]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("dialogue_id,role,content\n1,user,Hi\n1,assistant,Well, hello\n", "line 3: the row has 4 cells"),
        ('dialogue_id,role,content\n1,user,"Hi\n1,assistant,Hello\n', "line 2: not valid CSV"),
        ("dialogue_id,role,content\n1,user,Hi\n,assistant,Hello\n", "line 3: the row does not say which"),
        ("dialogue_id,role,content\n1,user,Hi\n1,host,Hello\n", "line 3: the row has the role 'host'"),
        ("dialogue_id,role,content,Content\n1,user,a,b\n", "two columns"),
        ("who,what\nme,hi\n", "data.columns"),
    ],
)
def test_a_bad_table(read, text, cause):
    with pytest.raises(RejoinderError, match=cause):
        read(text, "a.csv")


def test_a_row_for_each_turn(read):
    rows = [("a", "b", "q"), ("a\nb\nc", "d", ["r", "s"]), ("e", "f", None)]
    flat = read([{"dialogue": history, "response": reply, "query": query} for history, reply, query in rows], "a.json")
    assert [(each.id, [turn.queries for turn in each.turns()]) for each in flat] == [
        (0, [("q",)]),
        (0, [("r", "s")]),
        (1, [()]),
    ]
    named = read(
        "so far,answer,search\na,b,q\n", "a.csv", columns=Columns(history="So far", response="answer", query="search")
    )
    assert named == flat[:1]
    with pytest.raises(RejoinderError, match=r"data\.columns\.query"):
        read("history,response,search\na,b,q\n", "a.csv", columns=Columns(query="serach"))


@given(st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=20), min_size=1, max_size=5))
def test_any_text_survives_a_csv_file(tmp_path_factory, texts):
    with (file := tmp_path_factory.mktemp("csv") / "a.csv").open("w", encoding="utf-8", newline="") as stream:
        csv.writer(stream).writerows([("dialogue_id", "role", "content"), *(("1", "user", text) for text in texts)])
    (dialogue,) = read_dialogues(str(file))
    assert [message.content.split() for message in dialogue.messages] == [text.split() for text in texts]


def test_woi(read):
    def event(action, text="", urls=(), **context):
        return {"action": action, "text": text, "context": {"contents": [{"url": url} for url in urls], **context}}

    def search(query, *urls):
        return [event("Wizard => SearchAgent", query), event("SearchAgent => Wizard", urls=urls)]

    def reply(text, ticked, *urls):
        return event("Wizard => Apprentice", text, urls, selected_contents=[[False], [ticked]])

    events = [
        event("Apprentice => Wizard", "Hi"),
        reply("Hello", False),
        *search("owl", "a/", "b"),
        *search("cat", "c"),
    ]
    events += [reply("One", True, "c"), *search("owls", "b", "a"), reply("Two", True, "b/", "a")]
    events += [*search("dog", "d"), reply("Three", False, "d")]
    (found,) = read([{"42": {"apprentice_persona": "I hoot.", "dialog_history": events}}], absent_query="no_search")
    assert (found.id, found.context) == ("42", "I hoot.")
    assert [message.queries for message in found.messages] == [None, (), ("cat",), ("owl",), None]


def test_wow(read):
    nothing = {"no_passages_used": "no_passages_used"}
    turns = [
        {"speaker": "0_Wizard", "text": "a", "checked_passage": {"k": "Owl"}, "checked_sentence": {}},
        {"speaker": "1_Apprentice", "text": "b"},
        {"speaker": "0_Wizard", "text": "c", "checked_passage": {}, "checked_sentence": {"self_Barn_owl_2": "."}},
        {"speaker": "0_Wizard", "text": "d", "checked_passage": nothing, "checked_sentence": nothing},
    ]
    (found,) = read(json.dumps([{"chosen_topic": "Owl", "dialog": turns}], indent=1))
    assert not found.context
    assert brief(found) == [("a", "a", ("Owl",)), ("u", "b", None), ("a", "c", ("Barn owl",)), ("a", "d", None)]


def test_dusinc(read):
    turns = [
        {"role": "user", "utterance": "今天 天气 好 吗"},
        {"role": "bot", "utterance": "你 好", "use_kg_label": "false"},
        {"role": "bot", "use_kg_label": "true", "use_query": "北京 天气"},
    ]
    (found,) = read([{"user_topical": ["天气", "晴 天"], "user_location": "北京", "conversation": turns}], "a.txt")
    assert found.context == "天气，晴天，北京"
    assert brief(found) == [("u", "今天天气好吗", None), ("a", "你好", None), ("a", "", ("北京天气",))]


def test_in_kdconv_either_speaker_is_a_target(read, write):
    facts = [{"name": "月光", "attrname": name, "attrvalue": "x"} for name in ("作者", "作者", "年代")]
    text = json.dumps(
        [{"name": "月光", "messages": [{"message": "一"}, {"message": "二"}, {"message": "三", "attrs": facts}]}]
    )
    assert len(list(read(text)[0].turns())) == 3
    (turn,) = read_labelled(write(text))
    assert ([m.role for m in turn.history()], turn.queries) == (["assistant", "user"], ("月光作者", "月光年代"))


def test_personachat(read):
    text = "1 your persona: i row.\n2 partner's persona: i ski.\n3 __SILENCE__\thi\n4 yo\tboats\t\ta|b\n1 so\twell\n"
    first, second = read(text)
    assert (first.context, second.context, len(second.messages)) == ("i row.", "", 2)
    assert (first.extra, second.extra) == ({"persona": "i ski."}, None)
    assert brief(first) == [("a", "hi", None), ("u", "yo", None), ("a", "boats", None)]


def test_gutenberg(read):
    first, second = read(" Who goes there?\n A friend.\n Pass.\n\n\n Rain?\n None.\n", "books.txt")
    assert ([m.role[0] for m in first.messages], second.messages[1].content) == (["u", "a", "u"], "None.")
    assert len(read("[{Aside}]\nYes.", format="gutenberg")[0].messages) == 2
