import gzip
import json
import tracemalloc

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rejoinder import RejoinderError
from rejoinder.data.formats import from_messages
from rejoinder.data.reading import read_dialogues, read_labelled, unlabelled_turns
from rejoinder.data.records import Message
from rejoinder.data.settings import ReadSettings
from rejoinder.data.stats import count
from rejoinder.data.streams import chunks_as_they_come, draw
from rejoinder.data.words import words
from rejoinder.recipes.weasul.data import read_conversations

CHAT = {
    "messages": [
        {"role": "system", "content": "I keep bees.\nI swim."},
        {"role": "assistant", "content": "Café?", "query": ["café", "coffee"]},
        {"role": "user", "content": "Tea."},
        {"role": "assistant", "content": "Green tea is unoxidised."},
    ]
}


def kilt(name, history, answer, title):
    return json.dumps({"id": name, "input": history, "output": [{"answer": answer, "provenance": [{"title": title}]}]})


def test_chat(write):
    (dialogue,) = read_dialogues(write(json.dumps(CHAT)))
    first, second = dialogue.turns()
    assert (first.context, first.history(), first.queries) == ("I keep bees.\nI swim.", (), ("café", "coffee"))
    assert (second.position, second.response, second.queries) == (2, "Green tea is unoxidised.", ())
    assert count([dialogue]).items() >= {"dialogues": 1, "utterances": 3, "turns": 2, "queries": 1}.items()


def test_kilt_counts_roles_back_and_joins_rows_by_id(write):
    file = write(
        "\n".join([kilt("a_b_0", "one\ntwo", "three", "T"), kilt("a_b_1", "one\ntwo\nthree\nfour", "five", "U")])
    )
    first, second = read_labelled(file)
    assert [message.role for message in first.history()] == ["assistant", "user"]
    assert (second.dialogue, second.response, second.queries) == ("a_b", "five", ("U",))
    assert count(read_dialogues(file)).items() >= {"dialogues": 1, "utterances": 5, "turns": 2, "queries": 2}.items()
    assert [len(each.messages) for each in read_conversations(file)] == [5]


def test_dailydialog(write):
    (dialogue,) = read_dialogues(write("I ’ m late . __eou__ Run ! __eou__\n"))
    assert dialogue.messages == (Message("user", "I'm late ."), Message("assistant", "Run !"))


def test_a_file_saved_on_windows_reads_the_same(write):
    line = json.dumps(CHAT, ensure_ascii=False)
    clean = list(read_dialogues(write(f"{line}\n{line}\n")))
    assert list(read_dialogues(write(f"\ufeff{line}\r\n\r\n{line}\r\n\r\n"))) == clean
    assert list(read_dialogues(write(f"{line}\r{line.replace('user', 'User')}"))) == clean


@pytest.mark.parametrize(
    ("second_line", "cause"),
    [
        (b'{"messages": [', "not valid JSON"),
        (b'{"messages": [{"role": "host", "content": "x"}]}', "'host'"),
        (b'{"messages": [{"role": "user"}]}', '"content" of message 1'),
        (b'{"messages": [{"role": "user", "content": "x", "query": "y"}]}', "assistant's reply"),
        (b'{"messages": [{"role": "user", "content": "caf\xe9"}]}', "UTF-8"),
        (b'{"messages": [{"role": "user", "content": "\\ud800"}]}', "UTF-8"),
        (b"[" * 100_000, "nested too deeply"),
        (b'{"messages": [], "notes": ' + b"[" * 70 + b"]" * 70 + b"}", "limit is 64"),
        (b"[1]", "expected a JSON object"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_record_is_named_by_line_and_cause(write, second_line, cause):
    with pytest.raises(RejoinderError, match="line 2") as caught:
        list(read_dialogues(write(json.dumps(CHAT).encode() + b"\n" + second_line)))
    assert cause in str(caught.value)


@pytest.mark.parametrize(("content", "cause"), [("", "no dialogues"), ("hello", "unknown format")])
def test_a_file_that_is_not_data(write, content, cause):
    with pytest.raises(RejoinderError, match=cause):
        list(read_dialogues(write(content)))


def test_bad_records_are_skipped_only_when_asked_and_then_listed(write, caplog):
    file = write(f'{{"messages": 1}}\n{json.dumps(CHAT)}\n{{oops\n{json.dumps(CHAT)}\n')
    assert len(list(read_dialogues(file, ReadSettings(skip_bad=True)))) == 2
    assert [message.split(": ")[0] for message in caplog.messages] == [f"Skipped {file}, line {n}" for n in (1, 3)]


@pytest.mark.parametrize("layout", ["{}\n", "[{}]", "[\n{}\n]"])
def test_a_record_over_the_limit_is_refused(write, monkeypatch, layout):
    monkeypatch.setattr("rejoinder.data.containers.LARGEST_RECORD", 100)
    with pytest.raises(RejoinderError, match="over the limit"):
        list(read_dialogues(write(layout.format(json.dumps(CHAT)))))


@pytest.mark.parametrize("indent", [None, 2])
def test_a_json_list_streams_and_names_lines(write, indent):
    long = {"messages": [{"role": "user", "content": "é" * 50_000}]}
    text = json.dumps([long] * 8 + [CHAT], indent=indent)
    assert [len(each.messages) for each in read_dialogues(write(text))] == [1] * 8 + [3]
    with pytest.raises(RejoinderError, match="ends too soon"):
        list(read_dialogues(write(text[:-1])))
    with pytest.raises(RejoinderError, match=f"line {8 * 8 + 2 if indent else 1}: .*'host'"):
        list(read_dialogues(write(text.replace("assistant", "host"))))


def test_globs_gzip_parquet_and_addresses(write, tmp_path):
    record = {"messages": [*CHAT["messages"][2:], {"role": "assistant", "content": "Oolong.", "query": "oolong"}]}
    write([record], "a.jsonl")
    write(gzip.compress(json.dumps([record]).encode()), "b.json.gz")
    pq.write_table(pa.Table.from_pylist([record]), tmp_path / "c.parquet")
    for source in (f"{tmp_path}/*", f"file://{tmp_path}/*"):
        found = list(read_dialogues(source, ReadSettings(absent_query="no_search")))
        assert [each.id for each in found] == [0, 1, 2]
        assert all([m.queries for m in each.messages] == [None, (), ("oolong",)] for each in found)
    with pytest.raises(RejoinderError, match="Cannot read"):
        list(read_dialogues(write(gzip.compress(json.dumps(record).encode())[:-9], "cut.gz")))


def test_queries_in_unlabelled_data_are_never_read(write):
    turns = list(unlabelled_turns(read_dialogues(write(json.dumps(CHAT)))))
    assert len(turns) == 2
    assert all(message.queries is None for turn in turns for message in turn.messages)


def test_a_budget_bounds_memory(write):
    file = write((json.dumps(CHAT) + "\n") * 20_000)
    tracemalloc.start()
    draw(unlabelled_turns(read_dialogues(file)), budget=50, seed=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1e6  # The dialogues themselves would take fifteen times that.


@given(st.integers(0, 200), st.integers(1, 50), st.integers())
def test_a_smaller_budget_draws_a_prefix(size, budget, seed):
    sample = draw(iter(range(size)), budget + 5, seed)
    assert len(set(sample)) == min(size, budget + 5)
    assert draw(iter(range(size)), budget, seed) == sample[:budget]


@given(st.lists(st.tuples(st.sampled_from(["user", "assistant"]), st.text())))
def test_any_text_is_kept_but_for_its_spacing(pairs):
    messages = (dialogue := from_messages([{"role": role, "content": text} for role, text in pairs])).messages
    assert [(m.role, m.content.split()) for m in messages] == [(role, text.split()) for role, text in pairs]
    assert not (start := dialogue.opening().history()) or start[-1].role == "user"


def test_chunks_from_a_pipe_keep_order_and_pass_errors_on():
    def items():
        yield from range(20)
        raise RejoinderError("line 21")

    seen = []
    with pytest.raises(RejoinderError, match="line 21"):
        for chunk in chunks_as_they_come(items(), 3):
            seen += chunk
    assert seen == list(range(20))


def test_words():
    assert words("Café-au-lait, 2 cups! 北京大学") == ["café", "au", "lait", "2", "cups", "北", "京", "大", "学"]
