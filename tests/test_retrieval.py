"""The query producer for retrieval: its parts, whole runs of a toy help desk, and its server."""

import csv
import json
import math
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import bm25s
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import requests
import Stemmer
import uvicorn
from hypothesis import given
from hypothesis import strategies as st
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage

import rejoinder
from rejoinder import RejoinderError
from rejoinder.data.formats import from_messages
from rejoinder.policies.query.forms import FORMS, Draft, question
from rejoinder.recipes.catalogue import load_settings
from rejoinder.recipes.semidqg.rag.data import read_logs
from rejoinder.rewards.retrieval import ranking_figures
from rejoinder.runs.files import read_json, read_table, write_json
from rejoinder.runs.interrupts import Interrupted
from rejoinder.search.lexical import Bm25, count_terms, terms
from rejoinder.search.passages import read_passages
from rejoinder.serving import make_app
from tests import toys
from tests.conftest import lines, output
from tests.processes import Watched
from tests.test_storage_faults import interrupt_at

NO_TRAINING = {"pseudo_label.enabled": False, "reinforce.enabled": False}


def said(*texts):
    return [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(texts)]


def beside(rag, name):
    return str(rag.file.with_name(name))


@pytest.fixture(scope="module")
def producer(rag):
    return rejoinder.QueryProducer.load(rag.run)


def test_bm25_scores_as_bm25s_does():
    texts, query = (
        ["The owls are hooting", "An owl hoots at owls, a lot", "Teas and tea-pots", "x"],
        "Hooting owl, owl and tea",
    )
    options = {"stopwords": "en", "stemmer": Stemmer.Stemmer("english"), "return_ids": False, "show_progress": False}
    (theirs := bm25s.BM25()).index(bm25s.tokenize(texts, **options), show_progress=False)
    ours = Bm25(texts)
    scores = (count_terms([terms(query)], ours.vocabulary) @ ours.weights).toarray()[0]
    assert scores == pytest.approx(theirs.get_scores(bm25s.tokenize(query, **options)[0]), abs=1e-5)
    assert ours.search([query, "jazz", ""], 10) == [np.argsort(-scores)[:3].tolist(), [], []]
    assert Bm25(["北京天气", "上海"]).search(["北京"], 5) == [[0]]


def test_passages_read_alike_from_each_kind_of_file(write, tmp_path):
    rows = [{"_id": 7, "title": "Tea", "text": "Green,\nor black"}, {"_id": 8, "title": None, "text": "Owls"}]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "a.parquet")
    with (tmp_path / "a.csv").open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, delimiter=";").writerows(
            [("Export", "May"), ("ID", "Title", "Text"), *(row.values() for row in rows)]
        )
    for file in (write(rows), tmp_path / "a.parquet", tmp_path / "a.csv"):
        assert read_passages(str(file)) == (["7", "8"], ["Tea", ""], ["Green,\nor black", "Owls"])
    for bad, cause in (
        (rows * 2, "two passages with the id '7'"),
        ([{"name": "Tea"}], 'line 1: a passage needs a "text"'),
    ):
        with pytest.raises(RejoinderError, match=cause):
            read_passages(write(bad))


def test_ranking_figures():
    ideal = 1 + 1 / math.log2(3)
    found = ranking_figures(["x", "b", "c"], {"a": 0.5, "b": 0.4, "c": 0.1})
    assert found == pytest.approx({"mrr": 0.5, "ndcg": 1 / math.log2(3) / ideal, "recall": 0.5})


@given(
    st.sampled_from(["ERR_CONN_42", "/etc/Nginx/nginx.conf", "0x80070005", "Größe_ändern"]),
    st.sampled_from(list(FORMS)),
)
def test_every_form_keeps_the_question_and_a_code_as_typed(code, form):
    log = " ".join(f"12:00:{at:02} worker ready" for at in range(400))
    for messages in (
        said(f"Why 失败了? {log} ({code}), {log} Any idea?"),
        said(f"I get {code}.", "so " * 900, "Why 失败了? Any idea?"),
    ):
        asked = question(from_messages(messages).next_turn())
        query = FORMS[form].write(Draft(asked, ["a"], np.ones(1), np.ones(1), ["T"], ["b " * 80], [["k"] * 32]))
        assert (
            query.startswith("Why 失败了?")
            and "Any idea?" in query
            and code in query.split()
            and len(query.split()) < 150
        )


def test_with_no_labels_it_beats_every_simple_query_and_says_by_how_much(rag):
    stages = rag.stages
    simple = [stage["test"]["mrr"] for stage in stages.values() if "train" not in stage]
    test = stages["export"]["test"]
    assert len(simple) == 6 and test["mrr"] > 0.85 and test["gain"] == pytest.approx(test["mrr"] - max(simple))
    assert 0.1 < test["gain_low"] < test["gain"] < test["gain_high"]
    assert (stages["export"]["valid"]["from_replies"], test["from_replies"]) == (1, 0)
    page = (rag.run / "report.html").read_text()
    assert "beats the best simple query" in page and "Won" in page and "retrieval_reward" in page
    (found,) = lines("evaluate", rag.run, beside(rag, "test.jsonl"), "--json")
    assert found.items() >= test.items() and found["last_two_mrr"] == stages["last_two"]["test"]["mrr"]


def test_labels_in_the_logs_are_never_read_and_no_measured_dialogue_is_trained_on(rag):
    data = read_logs(
        load_settings(str(rag.file), {"data.unlabeled": beside(rag, "train.jsonl"), "data.drop_leaks": True})
    )
    texts = [{str(turn.messages[:4]) for turn in turns} for turns in (data.unlabelled, data.test)]
    assert not data.labelled and not any(m.extra for turn in data.unlabelled for m in turn.messages)
    assert not texts[0] & texts[1] and not {t.dialogue for t in data.unlabelled} & {t.dialogue for t in data.valid}


def test_labels_teach_it_when_not_to_search(rag, tmp_path):
    stages = rag.train(tmp_path / "run", {"data.train": beside(rag, "train.jsonl"), "reinforce.enabled": False})[
        "stages"
    ]
    assert stages["supervised"]["test"]["search_accuracy"] == stages["export"]["test"]["search_accuracy"] == 1
    found = rejoinder.QueryProducer.load(tmp_path / "run").queries(
        [said("tea", "so", "i like user"), said("tell me about tea price")], 3
    )
    assert [len(each) for each in found] == [0, 3] and rag.stages["export"]["test"]["search_accuracy"] < 1


class ByLastWord:
    """A retriever that only the title form suits: it finds the passages of the title that a query ends with."""

    def search(self, queries, count):
        return [[*(f"{query.split()[-1]}-{at}" for at in range(4)), "tea-0"] for query in queries]


def test_stage_3_finds_the_form_that_the_users_own_retriever_wants(rag, tmp_path):
    stages = rag.train(tmp_path / "run", {"search": {"backend": "custom", "function": ByLastWord}})["stages"]
    assert stages["reinforce"]["valid"]["mrr"] > stages["pseudo_label"]["valid"]["mrr"] + 0.1
    rows = read_table(max((tmp_path / "run").rglob("rollouts/*.parquet")))
    assert {row["form"] for row in rows} == set(FORMS)


def test_it_exports_the_best_simple_query_where_training_does_not_beat_it(rag, write, tmp_path):
    code = "def search(queries, count):\n"
    code += "    return [[f'{q.split()[-2]}-{at}' for at in range(4)] + ['tea-0'] for q in queries]"
    changes = NO_TRAINING | {"search": {"backend": "custom", "function": write(code, "mine.py") + ":search"}}
    valid = rag.train(tmp_path / "run", changes)["stages"]["export"]["valid"]
    assert (
        valid["gain"] == 0 < valid["mrr"]
        and read_json(tmp_path / "run/model/rejoinder.json")["rag"]["form"] == "user_turns"
    )
    assert rejoinder.QueryProducer.load(tmp_path / "run").query(said("one", "two", "three")) == "three one"
    with pytest.raises(RejoinderError, match="gave 'nothing', and no id"):
        rag.train(tmp_path / "other", changes | {"search.function": lambda queries, _: [["nothing"]] * len(queries)})


def test_a_dense_index_is_built_once_with_its_models_prompts_and_a_small_memory_serves(rag, tmp_path, monkeypatch):
    from rejoinder.recipes.pretrained import gather_sentence_encoder
    from rejoinder.recipes.semidqg.rag.index import SentenceEncoder

    gather_sentence_encoder(rag.settings["rag.sentence_encoder"], model := tmp_path / "dense")
    config = read_json(file := model / "config_sentence_transformers.json")
    write_json(file, config | {"prompts": {"query": "user : ", "document": "context : "}})
    embed, seen = SentenceEncoder.forward, []
    monkeypatch.setattr(SentenceEncoder, "forward", lambda self, texts: seen.extend(texts) or embed(self, texts))
    changes = {"search": {"backend": "dense", "model": str(model)}, "rag.memory": 16, "resources.cache_gb": 1}
    stages = rag.train(tmp_path / "run", changes)["stages"]
    (found,) = lines("evaluate", tmp_path / "run", beside(rag, "test.jsonl"), "--json")
    assert seen.count("context : tea price of tea") == 1 and "user : so so that ?" in seen
    assert found["mrr"] == stages["export"]["test"]["mrr"] and stages["export"]["valid"]["gain"] >= 0


def test_a_run_that_is_stopped_and_then_resumed_on_ray_gives_the_same_model(rag, tmp_path, monkeypatch, ray_session):
    with monkeypatch.context() as patch, pytest.raises(Interrupted):
        interrupt_at(patch, "reinforce/qp", 2)
        rag.train(tmp_path / "run")
    assert rag.train(tmp_path / "run", local=False)["stages"] == rag.stages and toys.same_run(tmp_path / "run", rag.run)


def test_it_takes_langchains_messages(producer):
    call = AIMessage("", tool_calls=[{"name": "find", "args": {}, "id": "1"}])
    given = [
        SystemMessage("so"),
        HumanMessage([{"type": "text", "text": "tea price"}]),
        call,
        ToolMessage("x", tool_call_id="1"),
    ]
    found = producer.query([*given, AIMessage("tea price is great"), ("human", "well well that ?")])
    assert found == producer.query(said("tea price", "tea price is great", "well well that ?")) and "hours" in found


@pytest.fixture
def server(producer, monkeypatch):
    """Its address, and the size of each batch that it answered."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    answer, batches = producer.for_turns, []

    def slowly(turns, count):
        batches.append(len(turns))
        time.sleep(0.02)
        return answer(turns, count) if "boom" not in str(turns) else 1 / 0

    monkeypatch.setattr(producer, "for_turns", slowly)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        running = uvicorn.Server(uvicorn.Config(make_app(producer, 2000, ["127.0.0.1"]), log_level="error"))
        (thread := threading.Thread(target=running.run, args=([listener],))).start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/query", batches
        running.should_exit = True
        thread.join()


def test_32_clients_each_get_their_own_answer_and_one_failure_is_alone(server):
    def ask(number):
        text = "boom" if number == 50 else f"ticket T{number}X tea"
        return requests.post(server[0], json={"messages": said(text), "top_k": 1 + number % 2}, timeout=60)

    with ThreadPoolExecutor(32) as clients:
        answers = list(clients.map(ask, range(128)))
    assert [each.status_code for each in answers] == [500 if at == 50 else 200 for at in range(128)] and max(
        server[1]
    ) > 4
    for number, answer in enumerate(answers):
        assert number == 50 or [f"T{number}X" in each for each in answer.json()["queries"]] == [True] * (1 + number % 2)


def test_a_bad_request_is_told_why(server):
    for body, status, cause in [
        (b"{", 400, "not valid JSON"),
        (b'{"text": "tea"}', 400, 'list of "messages"'),
        (b'{"messages": []}', 400, "is empty"),
        (b'{"messages": [{"role": "host", "content": "x"}]}', 400, "'host'"),
        (b'{"messages": [], "top_k": 0}', 400, "top_k"),
        (iter([b" " * 1500] * 2), 413, "limit of 2,000 bytes"),
    ]:
        answer = requests.post(server[0], body, timeout=60)
        assert answer.status_code == status and cause in answer.json()["error"]
    assert requests.post(server[0], b"{}", headers={"Host": "other.example"}, timeout=60).text == "Invalid host header"


def test_the_command_serves_on_loopback_and_names_a_port_that_is_taken(semidqg, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with Watched("serve", semidqg.run, "--port", 0) as running:
        running.until("Serving POST http://127.0.0.1:")
        address, messages = running.log.split()[-1], said("i like rooks")
        found = requests.post(address, json.dumps({"messages": messages}), timeout=60).json()
        assert found == {"queries": [rejoinder.QueryProducer.load(semidqg.run).query(messages)]}
        with pytest.raises(RejoinderError, match="Cannot listen"):
            output("serve", semidqg.run, "--port", address.split(":")[2].partition("/")[0])
