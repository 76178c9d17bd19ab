import shutil
from html.parser import HTMLParser

import pyarrow.parquet as pq
import pytest

from rejoinder import display
from rejoinder.reports.record import Record
from rejoinder.reports.verdict import Margin, verdict
from rejoinder.runs.files import write_table
from tests import toys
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


def test_a_report_opens_with_the_margin_over_each_baseline(semidqg):
    found, test = verdict(Record(semidqg.run)), {name: splits["test"]["f1"] for name, splits in semidqg.stages.items()}
    assert found.ours == test.pop("reinforce") and found.margins[-1].theirs == test.pop("pseudo_label")
    assert [each.theirs for each in found.margins[:-1]] == sorted(test.values(), reverse=True)
    assert all(each.interval[0] <= each.gain <= each.interval[1] for each in found.margins)
    text = Page(semidqg.run / "report.html").text
    assert text.index("The model beats the last utterance") < text.index("Stages")


@pytest.mark.parametrize(
    ("gain", "interval", "outcome"),
    [(2, (1, 3), "beats"), (2, (-1, 3), "is not clearly"), (-2, (-3, -1), "loses to"), (-2, None, "scores below")],
)
def test_only_a_gain_beyond_its_interval_is_a_win(gain, interval, outcome):
    assert Margin("", 0, gain, interval).outcome.startswith(outcome)


def test_a_training_curve_has_a_point_for_each_step(semidqg):
    run = Record(semidqg.run)
    steps = [step for step, _ in dict(run.curves())["reinforce/qp: train reward"]]
    assert steps == list(range(1, run.tasks["reinforce/qp"]["result"]["steps"] + 1))


def test_the_trackers_get_the_training_figures(semidqg, tmp_path, monkeypatch):
    local = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "MLFLOW_DISABLE_TELEMETRY": "true"}
    local |= dict.fromkeys(("WANDB_DIR", "WANDB_CONFIG_DIR", "WANDB_CACHE_DIR"), str(tmp_path))
    local |= {"MLFLOW_TRACKING_URI": (tmp_path / "mlruns").as_uri(), "MLFLOW_ALLOW_FILE_STORE": "true"}
    for name, value in local.items():
        monkeypatch.setenv(name, value)
    import mlflow
    import wandb

    changes = toys.STAGE_1 | {"supervised.train_ra": False, "resources.trackers": ["wandb", "mlflow"]}
    f1 = semidqg.train(tmp_path / "run", changes)["stages"]["supervised"]["valid"]["f1"]
    wandb.teardown()
    (logged,) = mlflow.search_runs(output_format="list")
    history = mlflow.MlflowClient().get_metric_history(logged.info.run_id, "valid/f1")
    assert logged.info.run_name == "run/supervised/qp" and max(each.value for each in history) == f1
    assert b"train/loss" in next(tmp_path.glob("wandb/offline-*/*.wandb")).read_bytes()
