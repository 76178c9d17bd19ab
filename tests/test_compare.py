"""The judge, and sheets for people. The votes here are made up."""

import csv
import json
import random
import shutil

import numpy as np
import pytest
import yaml

from rejoinder import RejoinderError
from rejoinder.recipes.weasul.sheets import count_votes, write_sheets
from rejoinder.recipes.weasul.verdicts import fleiss_kappa, tally
from rejoinder.rewards.judge import Judge, Pair
from tests import toys
from tests.conftest import lines, output


@pytest.fixture(scope="module")
def judge(tmp_path_factory):
    folder = tmp_path_factory.mktemp("judge")
    return [
        f"judge.sentence_encoder={toys.tiny_sentence_encoder(folder / 'sentences', seed=1)}",
        f"judge.language_model={toys.tiny_causal(folder / 'lm', template=False)}",
    ]


def test_the_judge_wants_an_answer_on_the_topic_in_order_and_not_a_long_one():
    """Here a text's words are fluent in the order of their numbers, and its vector is the sum of theirs."""
    rng, table = random.Random(0), np.random.default_rng(0).normal(size=(80, 48))

    def tokenize(texts):
        return [tuple(map(int, text.split())) for text in texts]

    def say(topic):
        return " ".join(map(str, sorted(rng.sample(range(10 * topic, 10 * topic + 10), rng.randint(3, 6)))))

    judge = Judge(
        lambda texts: np.stack([table[list(row)].sum(0) for row in tokenize(texts)]),
        lambda texts: [(row, -len(row) - 5 * (np.diff(row) < 0).sum()) for row in tokenize(texts)],
        {},
    )
    check = judge.fit([[say(number % 8) for _ in range(5)] for number in range(300)], tokenize, 80)
    assert all(check[f"auc_{kind}"] > 0.85 for kind in ("random", "parrot", "repeat", "shuffled"))
    assert 0.35 < check["longer_wins"] < 0.65 and check["padded_wins"] < 0.4
    good, elsewhere = judge([Pair(["1 2 5 7"], "2 3 7 9"), Pair(["1 2 5 7"], "42 43 47 49")])
    assert good > elsewhere + 0.5


def test_tallies_and_agreement():
    found = tally(np.array([1] * 6 + [-1] * 2 + [0] * 2))
    assert (found["win"], found["lose"], found["tie"], found["preferred"]) == (0.6, 0.2, 0.2, 0.75)
    assert found["intervals"]["win"] == pytest.approx([0.3127, 0.8318], abs=1e-4)
    assert "preferred" not in tally(np.zeros(3))
    assert fleiss_kappa(np.array([[3, 0, 0], [0, 3, 0], [1, 1, 1], [1, 0, 0]])) == pytest.approx(
        (2 / 3 - 33 / 81) / (48 / 81)
    )


def test_compare_freezes_its_judge_and_is_fair_to_both_sides(weasul, judge, tmp_path):
    run = shutil.copytree(weasul.run, tmp_path / "run")
    (same,) = lines("compare", run, run / "model", *judge, "--json")
    assert (same["count"], same["tie"]) == (16, 1)
    weasul.train(
        poor := tmp_path / "poor", {"supervised.max_steps": 1, "user.max_steps": 1, "weak_supervision.enabled": False}
    )
    (found,) = lines("compare", run, poor, "--starters", weasul.settings["data.valid"], "--json")
    assert found["judge"] == same["judge"] and found["preferred"] > 0.7
    assert "A model's judgements" in output("compare", run, poor, "--sheets", tmp_path / "sheets")
    with pytest.raises(RejoinderError, match="may hold a key"):
        output("compare", run, poor, "--sheets", tmp_path / "sheets")
    own = [judge[1], f"judge.sentence_encoder={weasul.settings['sentence_encoder']}", f"judge.folder={tmp_path}/own"]
    with pytest.raises(RejoinderError, match="agents' own sentence encoder"):
        output("compare", run, poor, *own)


def test_with_no_test_file_the_starters_are_not_the_judges_dialogues(weasul, judge, tmp_path):
    run = shutil.copytree(weasul.run, tmp_path / "run")
    record = json.loads((run / "run.json").read_text())
    record["settings"]["data"]["test"] = None
    (run / "run.json").write_text(json.dumps(record))
    (found,) = lines("compare", run, run, *judge, "--json")
    assert (found["count"], found["judge"]["dialogues"]) == (48, 48)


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
