import json
import subprocess
import sys
from pathlib import Path

import pytest

import rejoinder
from rejoinder.data.files import File
from rejoinder.recipes.catalogue import load_settings
from tests import toys
from tests.conftest import COMMAND, command, lines, output


def test_query(semidqg, tmp_path):
    said = [
        {"role": role, "content": "i like tea"} for role in ("system", "user", "assistant", "user", "assistant", "user")
    ]
    file = toys.write_chat(tmp_path / "a.jsonl", [said, said[1:2]])
    found = lines("query", semidqg.run, file, "--top-k", 3)
    assert [(line["dialogue"], line["turn"], len(line["queries"])) for line in found] == [(0, 1, 3), (0, 3, 3)]
    assert [(line["dialogue"], line["turn"]) for line in lines("query", semidqg.run, file, "--next")] == [
        (0, 5),
        (1, 1),
    ]


def test_query_answers_a_live_pipe_line_by_line(semidqg):
    producer = rejoinder.QueryProducer.load(semidqg.run)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([*COMMAND, "query", str(semidqg.run), "-", "--next"], **pipes) as process:
        for text in ("i like rooks", "i like hoots"):
            messages = [{"role": "user", "content": text}]
            print(json.dumps({"messages": messages}), file=process.stdin, flush=True)
            assert json.loads(process.stdout.readline())["queries"] == [producer.query(messages)]
    assert process.returncode == 0


def test_a_live_caller_gets_a_line_for_each_bad_one(semidqg, write, monkeypatch):
    good = json.dumps({"messages": [{"role": "user", "content": "i like rooks"}]})
    said = ['{"messages": [', "hello", good, '{"messages": []}', '{"messages": [{"role": "host"}]}', good]
    monkeypatch.setattr("rejoinder.data.reading.find_files", lambda _: [File("the pipe", write("\n".join(said)))])
    found = lines("query", semidqg.run, "-", "--next", "data.skip_bad=true")
    assert [(line["dialogue"], "error" in line) for line in found] == [
        (at, each != good) for at, each in enumerate(said)
    ]
    assert found[2]["queries"] == found[5]["queries"] != [] and "line 5" in found[4]["error"]
    with pytest.raises(rejoinder.RejoinderError, match="4 of the lines"):
        output("query", semidqg.run, "-", "--next")
    with pytest.raises(rejoinder.RejoinderError, match="is empty"):
        rejoinder.QueryProducer.load(semidqg.run).query([])


def test_simulate_writes_the_chat_format(weasul, tmp_path):
    found = lines("simulate", weasul.run, weasul.settings["data.test"], "--num-dialogues", 20)
    assert set(found[0]["messages"][1]["scores"]) == {"relevance", "coherence", "flow"}
    file = toys.write_chat(tmp_path / "a.jsonl", [line["messages"] for line in found])
    assert lines("data", "stats", file, "--json")[0]["dialogues"] == 20


def test_evaluate(toy):
    (found,) = lines("evaluate", toy.run, toy.settings["data.test"], "--json")
    reported = list(toy.stages.values())[-1]["test"]
    of_the_model = {name: value for name, value in reported.items() if not name.startswith(("auc_", "g_auc_", "low_"))}
    assert found == pytest.approx(of_the_model, rel=1e-4)


def test_chat_with_a_producer_shows_each_turns_query(semidqg):
    said = [
        {"role": role, "content": text}
        for role, text in (("user", "i like rooks"), ("assistant", "so"), ("user", "owls"))
    ]
    expected = rejoinder.QueryProducer.load(semidqg.run).queries([said[:1], said])
    assert output("chat", semidqg.run, input="i like rooks\nso\nowls\n") == "".join(
        f"query: {q}\n" for (q,) in expected
    )


def test_chat_with_an_agent_shows_each_replys_scores(weasul):
    first, second = output("chat", weasul.run, input="i like tea\n\ntell me about tea\n").splitlines()
    assert first.startswith("assistant: ") and "relevance 0." in first and "flow" not in first and "flow" in second


def test_stats_shows_leaks_truncation_and_unknown_text(semidqg, tmp_path):
    def dialogue(*texts):
        return [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(texts)]

    train = toys.write_chat(tmp_path / "train.jsonl", [dialogue("I like tea.", "so", "well", "now")])
    test = toys.write_chat(tmp_path / "test.jsonl", [dialogue("i like TEA", "so", "jazz"), dialogue("owls " * 20, "☃")])
    options = ("--against", train, "--model", semidqg.settings["model"], "input.source_tokens=16", "--json")
    (found,) = lines("data", "stats", test, *options)
    assert (found["leaked_dialogues"], found["truncated_share"], found["unknown_in_utterances"]) == (1, 0.5, "☃")
    assert (found["utterance_words_median"], found["utterance_words_max"], found["dialogue_utterances_max"]) == (
        1,
        20,
        3,
    )


def test_convert_overwrites_nothing_and_leaves_nothing_half_written(write, tmp_path):
    file = write("Hi __eou__ Yo __eou__\nbroken\n")
    for out, cause in ((file, "exists already"), (tmp_path / "out.jsonl", "line 2")):
        with pytest.raises(rejoinder.RejoinderError, match=cause):
            output("data", "convert", file, out)
    assert [each.name for each in tmp_path.iterdir()] == ["data"]
    (tmp_path / "out.jsonl.partial").mkdir()
    mine = write("mine", "out.jsonl.partial/notes")
    output("data", "convert", file, tmp_path / "out.jsonl", "data.skip_bad=true")
    assert Path(mine).read_text() == "mine"
    assert lines("data", "stats", tmp_path / "out.jsonl", "--json")[0]["utterances"] == 2


def test_the_list_of_settings_is_a_settings_file(tmp_path):
    (tmp_path / "a.yaml").write_text(output("settings", "weasul-demo", "seed=3"))
    assert load_settings(str(tmp_path / "a.yaml"), {}) == load_settings("weasul-demo", {"seed": 3})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train semidqg-cpu --out run", "data.train=FILE"),
        ("train semidqg-demo data.train=missing.jsonl --out run", "missing.jsonl: no such file"),
        ("train semidqg-demo data.valid=sample:chat_valid --out run", 'no assistant turn with a "query"'),
        ("train weasul-demo sead=1 --out run", "Did you mean seed"),
        ("query . sample:chat_valid", "not a model"),
    ],
)
def test_a_mistake_gets_a_few_lines(arguments, message, tmp_path):
    result = command(*arguments.split(), cwd=tmp_path)
    assert (result.returncode, result.stdout, list(tmp_path.iterdir())) == (1, "", [])
    assert message in result.stderr and len(result.stderr.splitlines()) <= 3


def test_checking_input_imports_nothing_heavy():
    modules = "rejoinder.cli, rejoinder.recipes.training, rejoinder.recipes.weasul.data, rejoinder.sweeps.settings"
    code = f"import sys, {modules}; print(sorted({{'torch', 'ray', 'transformers'}} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_without_the_papers_libraries_only_their_metrics_are_missing(semidqg, tmp_path):
    blocked = "import sys; sys.modules.update(nltk=None, rouge_score=None, sacrebleu=None)"
    code = f"{blocked}; from rejoinder.cli import main; main()"
    arguments = ["evaluate", str(semidqg.run), semidqg.settings["data.test"], "--json"]
    found = json.loads(subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, check=True).stdout)
    assert found == {
        name: value for name, value in lines(*arguments)[0].items() if not name.startswith(("bleu", "rouge"))
    }
