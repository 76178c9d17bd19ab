"""The judge, and sheets for people. The votes here are made up."""

import csv
import json
import random
import shutil

import numpy as np
import pytest
import torch
import yaml
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import spearmanr
from typer.testing import CliRunner

from rejoinder import RejoinderError
from rejoinder.cli import app
from rejoinder.data.ratings import last_reply
from rejoinder.data.reading import read_dialogues
from rejoinder.policies.engine.language_models import load_model, load_tokenizer
from rejoinder.recipes.weasul.sheets import count_votes, write_sheets
from rejoinder.recipes.weasul.verdicts import fleiss_kappa, tally
from rejoinder.rewards.judge import Pair, copied_share
from tests import toys
from tests.conftest import lines, output


@pytest.fixture(scope="module")
def judge(tmp_path_factory):
    """A tiny language model that has read the toy small talk, in both of the judge's spellings."""
    folder = toys.tiny_causal(tmp_path_factory.mktemp("judge") / "lm", template=False)
    model, tokenizer, rng = load_model(folder), load_tokenizer(folder), random.Random(0)
    optimizer = torch.optim.Adam(model.parameters(), 5e-3)
    for _ in range(300):
        talks = [[m["content"] for m in toys.small_talk(rng)][rng.randrange(3) :][:4] for _ in range(16)]
        texts = [
            "".join(f"{'AB'[at % 2]}: {text}\n" for at, text in enumerate(talk, rng.randrange(2))) for talk in talks
        ]
        texts[::2] = [f"A conversation between two people.\n{text}" for text in texts[::2]]
        batch = tokenizer(texts, padding=True, return_tensors="pt")
        model(batch.input_ids, labels=batch.input_ids.masked_fill(batch.attention_mask == 0, -100)).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    model.save_pretrained(folder)
    return [f"judge.language_model={folder}"]


def dialogue(*texts, **fields):
    return {"messages": [{"role": ("user", "assistant")[at % 2], "content": t} for at, t in enumerate(texts)], **fields}


@pytest.mark.parametrize(
    ("reply", "share"),
    [("a b c", 1), ("x y z", 0), ("x b c d", 3 / 4), ("x y z x y z", 1 / 2), ("E!", 1), ("...", 1), ("a b", 0)],
)
def test_copied_words_are_those_of_a_phrase_said_before(reply, share):
    assert copied_share(Pair(["a b c d", "e"], reply)) == share


@given(st.lists(st.text("ab c", max_size=12), min_size=1, max_size=4))
def test_a_parroted_reply_is_wholly_copied(history):
    assert all(copied_share(Pair(history, text.upper())) == 1 for text in history)


def test_the_judge_wants_a_reply_to_this_history_and_no_stock_phrase_or_loop(judge, weasul, write):
    rng = random.Random(1)
    talks = [[m["content"] for m in toys.small_talk(rng)][:2] for _ in range(60)]
    talks = [talk for talk in talks if talk[1] != "ok"]
    kinds = {
        "human": [reply for _, reply in talks],
        "elsewhere": [reply for _, reply in talks[1:] + talks[:1]],
        "stock": ["ok"] * len(talks),
        "loop": [f"{reply} {reply} {reply}" for _, reply in talks],
    }
    records = [
        dialogue(talk[0], reply, rating=int(kind == "human"))
        for kind, replies in kinds.items()
        for talk, reply in zip(talks, replies, strict=True)
    ]
    file = write([*records, dialogue("i like owls")])
    result = CliRunner().invoke(app, ["judge", file, *judge, "--modules", str(weasul.run)], catch_exceptions=False)
    *found, unanswered = map(json.loads, result.stdout.splitlines())
    human, *others = np.array([line["score"] for line in found]).reshape(len(kinds), -1)
    assert all((human > each).mean() > 0.7 for each in others) and unanswered["score"] is None
    expected = spearmanr(*zip(*((line["score"], line["rating"]) for line in found), strict=True))[0]
    assert f"score: Spearman {expected:.3f}" in result.stderr and "relevance: Spearman" in result.stderr


def test_a_rating_that_is_no_number_is_named(judge, write):
    with pytest.raises(RejoinderError, match="Dialogue 0 has the rating 'good'"):
        output("judge", write([dialogue("hi", "ok", rating="good")]), *judge)


def test_a_table_may_have_its_ratings_on_the_replies_rows(write):
    file = write(
        "dialogue_id,role,content,Rating\n1,user,hi,\n1,assistant,hello,4\n2,user,hi,\n2,assistant,hey, \n", "a.csv"
    )
    assert [last_reply(each).line.get("rating") for each in read_dialogues(file)] == [4, None]


def endpoint(serve, answer):
    def respond(request):
        content = answer(json.loads(json.loads(request.body)["messages"][-1]["content"]))
        return 200, {"choices": [{"message": {"role": "assistant", "content": content}}]}

    return [f"judge.url={serve(respond)}/v1", "judge.model=any"]


def test_an_endpoint_scores_replies_and_an_answer_with_no_score_is_an_error(serve, write):
    file = write([dialogue("hi", "four"), dialogue("hi", "sevenly")])
    found = lines("judge", file, *endpoint(serve, lambda shown: f"Score: {len(shown['reply'])}"))
    assert [line["score"] for line in found] == [0.4, 0.7]
    with pytest.raises(RejoinderError, match="gave no verdict"):
        output("judge", file, *endpoint(serve, lambda _: "It is fine."))


def test_tallies_and_agreement():
    found = tally(np.array([1] * 6 + [-1] * 2 + [0] * 2))
    assert (found["win"], found["lose"], found["tie"], found["preferred"]) == (0.6, 0.2, 0.2, 0.75)
    assert found["intervals"]["win"] == pytest.approx([0.3127, 0.8318], abs=1e-4)
    assert "preferred" not in tally(np.zeros(3))
    assert fleiss_kappa(np.array([[3, 0, 0], [0, 3, 0], [1, 1, 1], [1, 0, 0]])) == pytest.approx(
        (2 / 3 - 33 / 81) / (48 / 81)
    )


def test_compare_is_fair_to_both_sides(weasul, judge, serve, tmp_path):
    run = weasul.run
    (same,) = lines("compare", run, run / "model", *judge, "--json")
    assert (same["count"], same["tie"]) == (16, 1)
    weasul.train(
        poor := tmp_path / "poor", {"supervised.max_steps": 1, "user.max_steps": 1, "weak_supervision.enabled": False}
    )
    (found,) = lines("compare", poor, run, *judge, "--starters", weasul.settings["data.valid"], "--json")
    assert found["judge"] == same["judge"] and found["preferred"] < 0.3
    assert "A model's judgements" in output("compare", run, poor, *judge, "--sheets", tmp_path / "sheets")
    with pytest.raises(RejoinderError, match="may hold a key"):
        output("compare", run, poor, "--sheets", tmp_path / "sheets")

    (biased,) = lines("compare", run, poor, *endpoint(serve, lambda _: "Better: 1"), "--json")
    assert biased["tie"] == 1  # It meets each pair in both orders.
    longer = endpoint(serve, lambda shown: f"Better: {max(shown, key=lambda side: len(shown[side]))}")
    played = lines("compare", poor, run, *longer, "--json")[0]["conversations"]
    expected = [np.sign(len(each["first"]["messages"]) - len(each["second"]["messages"])) for each in played]
    assert [each["verdict"] for each in played] == expected and any(expected)


def test_with_no_test_file_the_starters_are_the_validation_dialogues(weasul, judge, tmp_path):
    run = shutil.copytree(weasul.run, tmp_path / "run")
    record = json.loads((run / "run.json").read_text())
    record["settings"]["data"]["test"] = None
    (run / "run.json").write_text(json.dumps(record))
    assert lines("compare", run, run, *judge, "--json")[0]["count"] == 96


def test_an_experiments_seeds_share_the_supervised_stage_and_are_judged(weasul, judge, tmp_path):
    rows = [{"name": "Ours", "run": "ours", "stage": "weak_supervision", "versus": "control"}]
    plan = {"preset": str(weasul.file), "seed_setting": "weak_supervision.seed"}
    plan |= {"runs": {"ours": {}, "control": {"weak_supervision.policy_weight": 0}}}
    plan |= {"tables": {"t": {"title": "T", "figures": {"Tie": "judge.tie"}, "examples": 2, "rows": rows}}}
    (tmp_path / "plan.yaml").write_text(yaml.safe_dump(plan))
    brief = ["supervised.epochs=2", "weak_supervision.max_steps=4", "weak_supervision.validations=1", "starters=16"]
    options = ["--out", tmp_path / "out", "--seeds", "0,1", "--local", "resources.cache_gb=1"]
    text = output("experiment", tmp_path / "plan.yaml", *judge, *brief, *options)
    assert "of 2 seeds" in text and text.count("| i like") == 2 and text == output("tables", tmp_path / "out")
    first, second = (json.loads(file.read_text())["stages"] for file in (tmp_path / "out").glob("ours/*/summary.json"))
    assert first["supervised"] == second["supervised"] and first["weak_supervision"] != second["weak_supervision"]


@pytest.fixture
def sheets(tmp_path):
    def record(number, reply):
        return {"messages": [{"role": "user", "content": f"=1+{number}"}, {"role": "assistant", "content": reply}]}

    played = [{"opening": 1, "first": record(n, '=good; "é"\x00\x1b'), "second": record(n, "bad")} for n in range(20)]
    write_sheets(tmp_path / "sheets", played, ["ours", "theirs"])
    return tmp_path / "sheets"


def filled(sheet, name, choose, delimiter=","):
    header, *rows = csv.reader(sheet.open(encoding="utf-8-sig", newline=""))
    with (file := sheet.with_name(name)).open("w", encoding="utf-8", newline="") as out:
        answers = ([*row[:4], *[choose(row)] * (len(row) - 4)] for row in reversed(rows))
        csv.writer(out, delimiter=delimiter).writerows([header, *answers])
    return str(file)


def good_side(row):
    return "1" if "good" in row[2] else "2"


def test_sheets_are_blind_and_votes_go_by_majority(sheets):
    text = (sheet := sheets / "turns.csv").read_text(encoding="utf-8-sig")
    _, *rows = csv.reader(text.splitlines(keepends=True))
    assert "\\u0000\\u001b" in text and not set(text) & {"\x00", "\x1b"}
    assert "ours" not in text and not any(cell.startswith("=") for row in rows for cell in row)
    assert 4 < sum(good_side(row) == "1" for row in rows) < 16 and rows[0][1] != "user: =1+0"
    files = [filled(sheet, "a.csv", good_side), filled(sheet, "b.csv", lambda row: f" {good_side(row)}.0", ";")]
    files += [
        filled(sheet, "c.tsv", lambda _: "Tie", "\t"),
        filled(sheets / "conversations.csv", "d.csv", lambda _: ""),
    ]
    (found,) = lines("votes", sheets, *files, files[2], "--json")
    assert list(found["measures"]) == ["Single-turn quality", "Single-turn ease of answering"]
    quality = found["measures"]["Single-turn quality"]
    assert (quality["win"], quality["votes"], quality["kappa"]) == (1, 60, pytest.approx(-0.5))
    assert count_votes(sheets, files[1:3])["measures"]["Single-turn quality"]["tie"] == 1
    assert "Fleiss" in output("votes", sheets / "key.json", *files)


def test_a_bad_sheet_is_named(sheets):
    with pytest.raises(RejoinderError, match=r"a.csv, line 2: `better reply` must be 1, 2 or tie, not 'yes'"):
        count_votes(sheets, [filled(sheets / "turns.csv", "a.csv", lambda _: "yes")])
    (sheets / "b.csv").write_text("item,better reply,easier to answer\nturns-000000-1,1,1\n")
    with pytest.raises(RejoinderError, match="another comparison"):
        count_votes(sheets, [str(sheets / "b.csv")])
