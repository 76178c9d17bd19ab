"""Tools, users and rewards around an agent that follows a script."""

import asyncio
import json
import sqlite3
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rejoinder import RejoinderError
from rejoinder.data.formats import from_messages
from rejoinder.environments.play import Play
from rejoinder.environments.settings import EnvironmentSettings, UserSettings
from rejoinder.environments.users import EndpointUser, FunctionUser, Users
from rejoinder.environments.world import World
from rejoinder.policies.chat.calls import calling_message
from rejoinder.policies.episodes import Step, episodes_of, finished
from rejoinder.recipes.agent.data import as_task
from rejoinder.recipes.agent.figures import user_figures
from rejoinder.rewards.outcomes import OwnReward, RubricJudge
from rejoinder.rewards.scoring import Scoring
from rejoinder.rewards.settings import RubricSettings
from rejoinder.user_code import UserCode
from tests import toys


def code(given):
    return UserCode("test", "python:it", given=given)


def call(name, **arguments):
    return f"<tool_call>{json.dumps({'name': name, 'arguments': arguments})}</tool_call>"


def record(*texts, number=0, **fields):
    said = [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(texts)]
    return from_messages(said)._replace(extra=fields, id=number)


def play(script, source=None, tools=(), users=None, records=None, episodes=1, **settings):
    def agent(live, _):
        texts = [script[min(len(each.steps), len(script) - 1)] for each in live]
        return [
            Step(*toys.spoken(text), message=calling_message(text, len(e.said)))
            for e, text in zip(live, texts, strict=True)
        ]

    own = EnvironmentSettings(**settings)
    world = World(own, source and code(source), dict(enumerate(map(code, tools))), None, users and Users(users, {}))
    return Play(agent, world, own.turns, episodes)([*map(as_task, records or [record("Hello.")])], 0)


def results(episode):
    return [each["content"] for each in episode.said if each["role"] == "tool"]


class Ledger:
    """As TRL's `environment_factory` takes it. SQLite refuses any thread but the one that opened it."""

    def __init__(self):
        self.db = sqlite3.connect(":memory:")

    def reset(self, prompt, target, **_):
        self.db.execute("create table entries (amount)")
        self.target = target
        return f" Reach {target}."

    async def add(self, amount: int) -> int:
        """Add to the total.

        Args:
            amount: How much.
        """
        self.db.execute("insert into entries values (?)", [amount])
        return self._total()

    def _total(self):
        return self.db.execute("select sum(amount) from entries").fetchone()[0]

    async def get_reward(self):
        return float(self._total() == self.target)


def test_a_class_for_trl_runs_unchanged_with_its_own_state_in_each_episode():
    script, records = (
        [call("add", amount=2) + call("add", amount="3"), "Done."],
        [record("Go.", target=n) for n in (5, 6)],
    )
    episodes = episodes_of(play(script, Ledger, records=records, episodes=2))
    assert [results(each) for each in episodes] == [["2", "5"]] * 4
    assert [each.rewards for each in episodes] == [{"outcome": value} for value in (1, 1, 0, 0)]
    assert episodes[0].messages[0]["content"] == "Go. Reach 5."
    assert [each["function"]["name"] for each in episodes[0].tools] == ["add"]


def test_each_fault_of_a_call_goes_back_to_the_model_and_is_counted():
    release = threading.Event()

    def divide(by: int) -> float:
        """Divide one.

        Args:
            by: A negative one hangs.
        """
        return release.wait() if by < 0 else 1 / by

    script = [call("divide", by=n) for n in ("x", 0, -1, 4)] + [call("other"), "<tool_call>{divide", "Sorry."]
    ((episode,),) = play(script, tools=[divide], tool_seconds=0.5)
    release.set()
    causes = [
        "by: Input should be a valid integer",
        "ZeroDivisionError",
        "within 0.5 s",
        "0.25",
        "no tool",
        "not valid JSON",
    ]
    assert all(cause in result for cause, result in zip(causes, results(episode), strict=True))
    assert episode.notes == {"tool_calls": 6, "bad_calls": 3, "tool_errors": 1, "tool_timeouts": 1}
    assert (episode.ending, episode.utterances()[1:]) == ("user_end", [("assistant", "Sorry.")])


def test_calls_and_turns_are_capped():
    users = {"function": FunctionUser(code(lambda *_: "More."))}
    ((calling,),) = play([call("add", amount=1)], Ledger, users=users, records=[record("Go.", target=0)], calls=3)
    ((talking,),) = play(["Yes."], users=users, turns=2)
    assert (calling.ending, results(calling)) == ("call_limit", ["1", "2", "3"])
    assert (talking.ending, [each["content"] for each in talking.said]) == ("turn_limit", ["Yes.", "More.", "Yes."])


def test_a_function_with_no_description_is_refused_by_name():
    def vague(thing):
        return thing

    with pytest.raises(RejoinderError, match="`vague` cannot be a tool"):
        play(["Yes."], tools=[vague])


@given(st.lists(st.sampled_from(["<tool_call>", "</tool_call>", call("f", a=1), '{"name": 3}', "[", "]", "3", "so"])))
def test_any_output_is_words_or_well_formed_calls(pieces):
    message = calling_message(text := "".join(pieces), 0)
    assert (message is not None) == ("<tool_call>" in text)
    for each in message["tool_calls"] if message else ():
        assert isinstance(each["function"]["name"], str) and isinstance(json.loads(each["function"]["arguments"]), dict)


def test_a_group_meets_one_of_several_users_who_may_also_open():
    async def second(messages, task):
        await asyncio.sleep(0)
        return "Bye. [END] and more" if messages else task["goal"]

    users = {"first": FunctionUser(code(lambda said, _: None if said else "Hi.")), "second": FunctionUser(code(second))}
    groups = play(["Yes."], users=users, records=[record(number=n, goal="Tea.") for n in range(12)], episodes=2)
    found = {tuple(" ".join(m["content"] for m in each.said) for each in group) for group in groups}
    assert found == {("Hi. Yes.",) * 2, ("Tea. Yes. Bye.",) * 2}


def test_a_users_goal_and_role_are_measured():
    logs = [
        record("i want food", "what kind may we serve", f"i want {each}", goal=f"get {each}") for each in toys.TOPICS
    ]
    kinds = {1.0: lambda _, task: f"i want {task['goal']} [END]", 0.0: lambda *_: "what may we serve"}
    for expected, user in kinds.items():
        figures = user_figures(play(["Yes."], users={"it": FunctionUser(code(user))}, records=logs), logs)
        assert figures == dict.fromkeys(("user_goal", "user_role", "user_ends"), expected)


def saying(text):
    return 200, {"choices": [{"message": {"content": text}, "finish_reason": "stop"}]}


@pytest.mark.parametrize(
    ("answer", "score"),
    [
        ("7", 0.7),
        ("Of 3 faults, 2 matter.\n**Score:** 4.5/10", 0.45),
        ("Score: 11", None),
        ("Score: -2", None),
        ("I count 3", None),
        ("", None),
    ],
)
def test_a_judge_that_gives_no_score_fails_the_episode(serve, answer, score):
    url = serve(lambda request: saying(answer if b"Hello." in request.body else "Score: 10"))
    rewards = {"judge": RubricJudge(RubricSettings(url=url, model="any")), "own": OwnReward(code(lambda *_: 1))}
    groups = Scoring(rewards, {"judge": 2})(play(["Yes."], records=[record("Hello."), record("Hi.")]))
    assert [each.reward for each in episodes_of(finished(groups))] == pytest.approx(
        [1 + 2 * score, 3] if score else [3]
    )


def test_a_failed_request_never_becomes_a_message_or_shows_the_key(serve, monkeypatch):
    monkeypatch.setenv("REJOINDER_API_KEY", "secret")
    statuses = [503, 429, 200, 400, 401]

    def answer(request):
        status = statuses.pop(0)
        return saying("Go on.") if status == 200 else (status, {"error": {"message": request.headers["Authorization"]}})

    users = {"endpoint": EndpointUser(UserSettings(endpoint={"url": serve(answer), "model": "any"}))}
    ((episode,),) = groups = play(["Yes."], users=users)
    assert [each["content"] for each in episode.said] == ["Yes.", "Go on.", "Yes."]
    with pytest.raises(RejoinderError, match=r"Every episode failed: .*400.*Bearer …"):
        finished(groups)
    with pytest.raises(RejoinderError, match=r"401.*Bearer …"):
        play(["Yes."], users=users)
