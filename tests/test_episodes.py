"""Credit over turns, what is logged of it, and tasks from outside the package."""

import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tensorboardX.proto.event_pb2 import Event

import rejoinder
from rejoinder.policies.episodes import Episode, Step, steps_of
from rejoinder.recipes.catalogue import find_recipe
from rejoinder.rewards.advantages import assign_advantages
from rejoinder.rewards.settings import CreditSettings
from rejoinder.runs.files import read_json, read_table
from tests import toys
from tests.conftest import lines, output

PATIENCE = Path(__file__).parents[1] / "examples/patience.py"


def played(*rewards, outcome=0.0):
    return Episode(None, steps=[Step(None, reward=each) for each in rewards], reward=outcome)


def test_an_outcome_reaches_every_step_and_a_steps_reward_those_before_it():
    group = [played(0, 0, 0, outcome=1), played(0, outcome=-1), played(0, 0, 4)]
    assign_advantages([group], CreditSettings(discount=0.5))
    expected = [0.25 - 1 / 3, 0.5 - 1, 1 - 2, -1 - 1 / 3, 1 - 1 / 3, 2 - 1, 4 - 2]
    assert [step.advantage for step in steps_of(group)] == pytest.approx(expected)


@given(st.lists(st.lists(st.integers(-3, 3), min_size=1, max_size=4), min_size=1, max_size=5), st.floats(0, 1))
def test_advantages_at_a_turn_add_up_to_zero_and_equal_episodes_teach_nothing(rewards, discount):
    group, equal = [played(*each) for each in rewards], [played(*rewards[0]) for _ in rewards]
    equal[0].steps[0].bonus = 1  # A KL penalty alone is no signal.
    assign_advantages([group, equal], CreditSettings(discount=discount))
    for turn in range(4):
        assert sum(each.steps[turn].advantage for each in group if turn < len(each.steps)) == pytest.approx(0, abs=1e-9)
    assert not any(step.advantage for step in steps_of(equal))


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    return toys.agent_settings(tmp_path_factory.mktemp("agent"))


def invested(summary):
    """The share of first replies that hold the password. Such an episode earns 0.9 over its three steps."""
    return [summary["stages"][stage]["valid"]["reward"] / 0.3 for stage in ("base", "reinforce")]


def test_credit_over_turns_solves_what_no_discount_cannot(settings, tmp_path):
    recipe = find_recipe(f"{PATIENCE}:RECIPE")  # As a Python object. On Ray it goes by its path.
    before, after = invested(rejoinder.train(recipe, settings, out=tmp_path / "default", local=True))
    myopic = rejoinder.train(recipe, settings | {"reinforce.returns.discount": 0}, out=tmp_path / "myopic", local=True)
    assert invested(myopic)[1] < before < 0.3 and after > 0.9


def test_a_recipe_from_outside_trains_on_ray(settings, tmp_path, ray_session):
    file = shutil.copy(PATIENCE, tmp_path / "mine.py")
    output("train", f"{file}:RECIPE", *(f"{key}={value}" for key, value in settings.items()), "--out", tmp_path / "run")
    before, after = invested(read_json(tmp_path / "run/summary.json"))
    assert before < 0.3 and after > 0.9 and len(PATIENCE.read_text().splitlines()) < 100
    assert (tmp_path / "run/model/agent/chat_template.jinja").exists()
    file.unlink()
    output("report", tmp_path / "run")  # Which runs none of the recipe's code.
    assert "investment_reward" in (tmp_path / "run/report.html").read_text()


class Shop:
    def reset(self, item, **_):
        self.item, self.heard = item, []
        return "tell me about that"

    def user_reply(self, text):
        self.heard.append(text)
        return ("well", -0.5) if len(self.heard) < 2 else None

    def get_reward(self):
        return float(self.item in self.heard[-1])


def test_an_environment_class_and_a_reward_go_to_ray_as_objects(settings, write, tmp_path, ray_session):
    changes = {
        "environment.source": Shop,
        "data.train": write([{"messages": [], "item": "tea"}] * 8),
        "data.valid": None,
    }
    changes |= {"custom_reward.function": lambda _, texts, __: [None] * len(texts), "reinforce.max_steps": 2}
    valid = rejoinder.train("agent", settings | changes, out=tmp_path / "run")["stages"]["base"]["valid"]
    assert valid["turn_reward"] == -0.5 and valid["reward"] == -0.25 + valid["outcome_reward"]
    row = read_table(max((tmp_path / "run").rglob("rollouts/*.parquet")))[1]
    assert (row["history"][::2], row["ending"]) == (["tell me about that", "well"], "user_end")


def test_a_function_speaks_for_the_user_and_groups_with_no_signal_are_named(settings, write, tmp_path, caplog):
    user = write("def user(messages, record):\n    return 'so' * (len(messages) < 4)", "mine.py")
    rejoinder.train(
        "agent",
        settings | {"user.function": f"{user}:user", "reward.functions": [lambda *_: 1], "reinforce.max_steps": 1},
        out=tmp_path / "run",
        local=True,
    )
    rows = read_table(max((tmp_path / "run").rglob("rollouts/*.parquet")))
    assert {(row["turn"], row["ending"]) for row in rows} == {(1, "user_end"), (3, "user_end")}
    assert "In 100% of the groups all episodes earned the same" in caplog.text


def board_of(folder):
    """The last value of each of TensorBoard's curves."""
    data, found = max(folder.glob("events.*")).read_bytes(), {}
    while data:
        size = int.from_bytes(data[:8], "little")
        found |= {each.tag: each.simple_value for each in Event.FromString(data[12 : 12 + size]).summary.value}
        data = data[16 + size :]
    return found


def test_what_is_logged_is_what_was_trained_on(toy, tmp_path):
    changes = {"custom_reward": {"function": lambda _, texts, __: [len(text) for text in texts], "weight": 1}}
    changes |= {stage: {"max_steps": 1} for stage in ("supervised", toy.last_task.split("/")[0])}
    toy.train(
        tmp_path / "run", changes | (toys.BRIEF if "model" in toy.settings else {"user.max_steps": 1, "starters": 2})
    )
    rows = read_table(max((folder := tmp_path / "run/stages" / toy.last_task).glob("rollouts/*.parquet")))
    rows, board = [row for row in rows if row["trained"]], board_of(folder)
    assert all(row["reward"] == row["custom_reward"] == len(row["output"]) for row in rows)
    mean = sum(row["reward"] for row in rows) / len(rows)
    assert (board["train/reward"], board["train/custom_reward"]) == pytest.approx((mean, mean))
    assert board["train/advantage"] == pytest.approx(sum(abs(row["advantage"]) for row in rows) / len(rows))
    assert board["train/entropy"] > 0 <= board["train/no_signal"] < 1 and abs(board["train/kl"]) < 1e-4


def test_messages_stay_whole_from_the_file_to_the_output(weasul, write, tmp_path):
    call = {"id": "1", "type": "function", "function": {"name": "now", "arguments": "{}"}}
    asked = [{"role": "system", "content": "so\nwell"}, {"role": "user", "content": "i like\ntea"}]
    looked = [{"role": "assistant", "content": "", "tool_calls": [call]}, {"role": "tool", "content": "jazz"}]
    record = {"messages": [*asked, *looked, {"role": "assistant", "content": "- tea\n- jazz"}], "goal": "rome"}
    file = write([record] * 16)
    changes = {"data": {"train": file, "valid": file, "test": None}, "weak_supervision.enabled": False, "starters": 2}
    weasul.train(
        tmp_path / "run",
        changes | {"supervised": {"epochs": 40, "validations": 1}, "agent.temperature": 0.1, "agent.reply_tokens": 9},
    )
    (found,) = lines("simulate", tmp_path / "run", file, "--num-dialogues", 1)
    assert (found["goal"], found["messages"][:2], found["messages"][2]["content"]) == ("rome", asked, "- tea\n- jazz")
