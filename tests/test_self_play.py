from collections import Counter
from itertools import pairwise

import numpy as np
import pytest
import torch

import rejoinder
from rejoinder.environments.endings import StopRules, common_words
from rejoinder.policies.engine.decoding import Bans
from rejoinder.policies.engine.interface import Candidate, Decoding
from rejoinder.policies.settings import AgentSettings, SelfPlaySettings
from rejoinder.policies.weasul.blocking import DynamicBlocking, candidates_needed, choose_reply
from rejoinder.policies.weasul.history import History
from rejoinder.policies.weasul.model import DialogueModel
from rejoinder.recipes.weasul.data import read_conversations
from tests import toys


def test_only_the_first_piece_of_an_open_class_word_is_banned():
    blocking = DynamicBlocking(["<s>", "</s>", "Ġgreen", "Ġtea", "pot", "Ġthe", "Ġ."])
    _, first, second = blocking.bans([[(5, 2, 3, 4, 5, 6, 1)]], [[1.0, 0.0] + [0.5] * 500], np.random.default_rng(0))
    assert set(zip(first[0].tolist(), second[0].tolist(), strict=True)) == {(5, 2), (2, 3)}
    assert (first[1] == -1).all()
    assert (first[2:] >= 0).mean() == pytest.approx(0.5, abs=0.05)


def test_a_ban_holds_for_one_step_and_one_candidate():
    torch.manual_seed(0)
    model = DialogueModel(AgentSettings(width=8, heads=1, reply_tokens=12), 4, toys.vocabulary(5)).eval()
    history = History(np.ones((1, 4), "f"), np.array([0]), 1)
    bans = Bans(np.array([400]), np.array([[2]] * 200 + [[-1]] * 200), np.full((400, 1), 3))
    (group,) = model.generate([history], Decoding(sample=True), bans)
    banned, free = ({pair for each in half for pair in pairwise(each.tokens)} for half in (group[:200], group[200:]))
    assert free - banned == {(2, 3)}
    scores = model.score([history], [[each.tokens for each in group]])
    assert scores.tolist() == pytest.approx([each.logprob for each in group], abs=1e-4)


def test_exploration():
    candidates = [Candidate((1,) * (rank + 1), -((rank + 1.0) ** 2), False, str(rank)) for rank in reversed(range(7))]
    rng = np.random.default_rng(0)
    drawn = (rng.permutation(7)[: candidates_needed(SelfPlaySettings(), rng)] for _ in range(10_000))
    seen = Counter(choose_reply([candidates[at] for at in order], rng).text for order in drawn)
    assert [seen[str(rank)] / 10_000 for rank in range(7)] == pytest.approx(
        [0.2 + 0.6 / 7] * 2 + [0.6 / 7] * 5, abs=0.015
    )


@pytest.mark.parametrize(
    ("reply", "previous", "fault"),
    [
        ("I don't KNOW .", "", "dull"),
        ("...", "", "dull"),
        ("I don't know Rome", "", None),
        ("a b c d e f", "F e d c b z!", "repeat"),
        ("a b c d e", "a b c d z", None),
    ],
)
def test_stop_rules(reply, previous, fault):
    assert StopRules(SelfPlaySettings()).fault(reply, previous) == fault


def test_conversations_alternate_and_end_for_their_stated_cause(weasul):
    starters = [each.opening() for each in read_conversations(weasul.settings["data.valid"])]
    agent, rules = rejoinder.Agent.load(weasul.run), StopRules(SelfPlaySettings())
    conversations = list(agent.simulate(starters))
    assert conversations == list(agent.simulate(starters)) != list(agent.simulate(starters, seed=1))
    for conversation in conversations:
        messages, ending = conversation["messages"], conversation["ending"]
        assert all(
            m["role"] == ("user", "assistant")[at % 2] and ("scores" in m) == at % 2 for at, m in enumerate(messages)
        )
        replies = [message["content"] for message in messages[1::2]]
        faults = [rules.fault(reply, previous) for previous, reply in pairwise(["", *replies])]
        assert faults == [None] * (len(replies) - 1) + [ending if ending in ("dull", "repeat") else None]
        assert len(replies) == 3 if ending == "turn_limit" else len(replies) <= 3
    assert {"user_end", "turn_limit"} <= {conversation["ending"] for conversation in conversations}


def test_a_reply_of_only_the_commonest_words_is_dull():
    generic = ["yes it is", "it is", "yes", "is it"]
    specific = [f"{phrase} w{number}" for number in range(50) for phrase in generic]
    common = common_words(["hi"] * 500 + generic + specific)
    rules = StopRules(SelfPlaySettings(common_words=common))
    assert common == ("is", "it", "yes")
    assert [rules.fault(reply, "") for reply in ("Yes, yes. Is it?", "it is w3", "hi")] == ["dull", None, None]
