import shutil
from html.parser import HTMLParser

import pyarrow.parquet as pq

from rejoinder import display
from rejoinder.runs.files import write_table
from tests.conftest import output

HOSTILE = '</td><script>alert("x")</script> [bold]&amp;\x1b[2J'


class Page(HTMLParser):
    def __init__(self, file):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), ""
        self.feed(file.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, data):
        self.text += data


def test_a_run_ends_with_a_self_contained_report(toy):
    page = Page(toy.run / "report.html")
    own = (
        ("Pseudo labels", "α = 0", "ra_reward")
        if toy.settings["recipe"] == "semidqg"
        else ("low_share", "estimator_reward", "ending")
    )
    assert all(part in page.text for part in ("Stages", "Learning curves", "Where the time went", *own))
    assert all(f"train {name}" in page.text for name in ("reward", "advantage", "kl", "entropy", "no_signal"))
    assert f"{list(toy.stages.values())[-1]['test']['f1' if 'α = 0' in own else 'reward']:.4g}" in page.text
    assert page.tags.count("svg") > 3 and not page.attributes & {"src", "href"}


def test_markup_in_an_utterance_stays_text(toy, tmp_path, capsys):
    run = shutil.copytree(toy.run, tmp_path / "run")
    for file in [*run.rglob("rollouts/*.parquet"), *run.rglob("pseudo_labels.parquet")]:
        write_table(file, [row | {"history": [HOSTILE]} for row in pq.read_table(file).to_pylist()])
    output("report", run)
    page = Page(run / "report.html")
    assert HOSTILE.replace("\x1b", "\\u001b") in page.text and "\x1b" not in page.text and "script" not in page.tags
    display.print_table(["said"], [[HOSTILE]])
    assert "[bold]&amp;\\u001b[2J" in capsys.readouterr().out


def test_a_comparison_shows_the_settings_that_differ(semidqg, tmp_path):
    semidqg.train(tmp_path / "run", {"supervised.epochs": 1, "pseudo_label.enabled": False, "reinforce.enabled": False})
    output("report", semidqg.run, tmp_path / "run", "--out", tmp_path / "both.html")
    text = Page(tmp_path / "both.html").text
    assert "supervised.epochs6.01.0" in text and "supervised.learning_rate" not in text and "Against row 1" in text
