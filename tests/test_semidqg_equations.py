"""Expected values are worked out by hand, or from plain transformers."""

import copy
import math
from dataclasses import replace

import pytest
import torch

from rejoinder.data.records import Message, Turn
from rejoinder.policies.engine.interface import Candidate
from rejoinder.policies.episodes import outputs_of
from rejoinder.policies.losses import Batch, accumulate, reinforce_weights
from rejoinder.policies.query.producer import QueryProducer
from rejoinder.policies.settings import InputSettings
from rejoinder.recipes.semidqg import objectives
from rejoinder.recipes.semidqg.evaluation import measure
from rejoinder.recipes.semidqg.ranking import compare_orders
from rejoinder.recipes.semidqg.settings import ReinforceSettings
from rejoinder.rewards import similarity
from rejoinder.rewards.base_forms import base_form
from rejoinder.rewards.ra import RaScorer, rank_rewards
from rejoinder.rewards.settings import QueryRewardSettings
from tests import toys

TOKENIZER = toys.word_tokenizer(toys.WORDS, "$A </s>")
PLAIN = toys.tiny_t5(dropout_rate=0.0)


def turn(history, response, query):
    return Turn(0, 1, "", (Message("user", history), Message("assistant", response, (query,))))


TURNS = [turn("i like tea", "tea is great", "tea"), turn("so well hello jazz now", "owls", "jazz snow rome")]


def logprob(source, query):
    inputs, labels = (TOKENIZER(text, return_tensors="pt").input_ids for text in (source, query))
    return -PLAIN(inputs, labels=labels).loss.item() * labels.shape[1]


@pytest.fixture
def producer():
    return QueryProducer(copy.deepcopy(PLAIN), TOKENIZER, InputSettings())


def loss_of(updates, producer, max_tokens=1000, **share):
    (update,) = updates
    return accumulate(producer, update.terms, max_tokens, "fp32", seed=0, **share)["loss"].item()


@pytest.mark.parametrize("with_response", [False, True])
def test_eq_1_is_cross_entropy_for_each_token(producer, with_response):
    sources = [f"context: user: {t.messages[0].content}" + f" response: {t.response}" * with_response for t in TURNS]
    expected = -(logprob(sources[0], "tea") + logprob(sources[1], "jazz snow rome")) / (2 + 4)
    updates = objectives.supervised(with_response, 0.0, Batch(TURNS), {"producer": producer})
    assert loss_of(updates, producer) == pytest.approx(expected, abs=1e-4)


def test_the_gradient_is_the_same_however_the_batch_is_cut(producer):
    def gradient(max_tokens, **share):
        loss_of(
            objectives.supervised(False, 0.0, Batch(TURNS * 2 + TURNS[:1]), {"producer": producer}),
            producer,
            max_tokens,
            **share,
        )
        return torch.cat([parameter.grad.flatten() for parameter in producer.parameters()])

    whole = gradient(1000)
    torch.testing.assert_close(gradient(1), whole, atol=1e-5, rtol=1e-4)
    torch.testing.assert_close(sum(gradient(10, rank=rank, ranks=2) for rank in (0, 1)), whole, atol=1e-5, rtol=1e-4)


def test_eq_2_takes_the_best_of_qps_queries():
    pairs = [("Ireland", ["atlantic", "ireland"]), ("javelin throw", ["a b throw"]), ("", ["x"])]
    scores = similarity.similarities_by("f1", None, pairs)
    assert scores == pytest.approx([1, 2 * (1 / 2 * 1 / 3) / (1 / 2 + 1 / 3), 0])


def test_other_similarities():
    assert similarity.rouge("a b c d", "a c b") == pytest.approx(2 * (2 / 4 * 2 / 3) / (2 / 4 + 2 / 3))
    assert similarity.rouge("北京大学", "北京") == pytest.approx(2 / 3)
    vectors = {"a": [1, 0], "b": [0.6, 0.8]}
    cosine = similarity.by_vectors(lambda texts: torch.tensor([vectors[text] for text in texts]).numpy())
    assert cosine([("a", "b"), ("b", "b")]) == [0.6, 1.0]


def test_eq_3_to_5(producer):
    queries = ["tea", "jazz snow", "tea owls"]
    candidates = [Candidate(producer.input.target(query), 0.0, False, query) for query in queries]
    sums = [logprob("context: user: i like tea response: tea is great", query) for query in queries]
    means = [sums[0] / 2, sums[1] / 3, sums[2] / 3]

    def rewards(**settings):
        return RaScorer(producer, QueryRewardSettings(**settings))([toys.one_step(TURNS[0], *candidates)])

    assert rewards(kind="probability") == pytest.approx(means, abs=1e-4)
    assert rewards(kind="rank") == pytest.approx([1 / (1 + sorted(means, reverse=True).index(mean)) for mean in means])
    with_bonus = [sums[0] + 2, sums[1], sums[2] + 1]
    assert rewards(kind="probability", score="sum", response_bonus=2) == pytest.approx(with_bonus, abs=1e-4)
    with_bonus = [sums[0] + 1 + 1, sums[1] + 1.5, sums[2] + 0.5 + 1.5]
    assert rewards(kind="probability", score="sum", opening_bonus=1, token_bonus=0.5) == pytest.approx(
        with_bonus, abs=1e-4
    )
    later = (*TURNS[0].messages, Message("user", "snow"), Message("assistant", "tea and jazz"))
    scorer = RaScorer(producer, QueryRewardSettings(kind="probability", score="sum", dialogue_bonus=4))
    with_bonus = [sums[0] + 4, sums[1] + 1, sums[2] + 2]
    assert scorer([toys.one_step(TURNS[0]._replace(messages=later), *candidates)]) == pytest.approx(
        with_bonus, abs=1e-4
    )
    assert rank_rewards([-3, -1, -2, -4], power=0.5) == pytest.approx([3**-0.5, 1, 2**-0.5, 0.5])
    assert Candidate((7, 8, 1), -6.0, False).mean_logprob == -2


def test_base_forms_join_the_candidates_and_take_the_best_score_of_their_forms(producer):
    said = turn("i like owls", "an Owl is great", "owl")
    assert base_form("Owls, an owl's hoots and physics", said) == "Owl, an owl hoots and physics"
    settings = QueryRewardSettings(kind="probability")
    own = [Candidate(producer.input.target(query), 0.0, False, query) for query in ("owls", "tea")]
    scorer = RaScorer(producer, settings, base_forms=True)
    scorer.propose(0, [group := toys.one_step(said, *own)])
    assert [(each.text, each.proposed) for each in outputs_of(group)] == [
        ("owls", False),
        ("tea", False),
        ("owl", True),
    ]
    owls, tea, owl = RaScorer(producer, settings)([group])
    assert scorer([group]) == pytest.approx([min(owls, tea, owl) - 1, tea, max(owls, owl)])


@pytest.mark.parametrize(
    ("uniform", "expected"),
    [(0.1, [0.4, 0, 0]), (0.6, [0, -0.1, 0]), (0.99, [0, 0, -0.3]), (None, [0.5 * 0.29, 0.3 * -0.21, 0.2 * -0.41])],
)
def test_eq_6_weights(uniform, expected):
    """The policy is (0.5, 0.3, 0.2). The rewards' mean is 0.6, and their expectation 0.71."""
    mean_logprobs = torch.tensor([math.log(p) - 4 for p in (0.5, 0.3, 0.2)])
    assert reinforce_weights(mean_logprobs, torch.tensor([1, 0.5, 0.3]), uniform).tolist() == pytest.approx(
        expected, abs=1e-6
    )


@pytest.mark.parametrize("divide", [False, True])
def test_eq_6_loss(producer, divide):
    good, bad = (producer.input.target(query) for query in ("tea", "jazz snow"))
    candidates = [Candidate(good, -2.0, False), Candidate(bad, -3.0, False)]
    group = toys.one_step(
        TURNS[0], *candidates, state=producer.input.sources(TURNS)[0].tokens, advantages=[0.25, -0.25]
    )
    settings = ReinforceSettings(update="expectation", divide_by_length=divide)
    a, b = logprob("context: user: i like tea", "tea"), logprob("context: user: i like tea", "jazz snow")
    expected = -0.5 * 0.25 * (a / 2 - b / 3 if divide else a - b)
    updates = objectives.reinforce(settings, Batch([], [group]), {"producer": producer})
    assert loss_of(updates, producer) == pytest.approx(expected, abs=1e-4)


def test_ras_own_query_joins_once_and_is_weighed_by_the_learner(producer):
    scorer, tea = RaScorer(producer, QueryRewardSettings()), Candidate(producer.input.target("tea"), -1.0, False, "tea")
    joined = toys.one_step(TURNS[0], tea)
    for _ in range(2):
        scorer.propose(1, [joined])
        assert [each.proposed for each in outputs_of(joined)] == [False, True]

    proposed = Candidate(producer.input.target("jazz snow"), 0.0, False, proposed=True)
    group = toys.one_step(
        TURNS[0], tea, proposed, state=producer.input.sources(TURNS)[0].tokens, advantages=[-0.25, 0.25]
    )
    a, b = logprob("context: user: i like tea", "tea") / 2, logprob("context: user: i like tea", "jazz snow") / 3
    share = 1 / (1 + math.exp(b - a))
    updates = objectives.reinforce(ReinforceSettings(update="expectation"), Batch([], [group]), {"producer": producer})
    assert loss_of(updates, producer) == pytest.approx(-0.5 * share * (1 - share) * (b - a), abs=1e-4)


def test_table_6_for_one_turn():
    texts = ["owls", "jazz snow rome", "jazz"]
    candidates = [Candidate((7, 1), -1.0 - at, False, text) for at, text in enumerate(texts)]

    def rewarded(turn):
        return [
            replace(each, reward=r) for each, r in zip(toys.one_step(turn, *candidates), [0.3, 0.5, 1], strict=True)
        ]

    found = compare_orders(rewarded(TURNS[1]))
    assert found == pytest.approx(
        {"qp_pearson": -0.5, "qp_f1": 0, "ra_pearson": 0.5, "ra_f1": 50, "gold_pearson": 1, "gold_f1": 100}
    )
    assert compare_orders(rewarded(TURNS[0]))["ra_pearson"] is None


def test_abstaining_is_measured():
    metrics = measure(["", "", "", "tea", "tea"], [[], ["tea"], ["tea"], [], ["tea"]]).metrics
    assert [metrics[name] for name in ("f1", "rouge1", "abstain_precision", "abstain_recall")] == pytest.approx(
        [40, 100 / 3, 100 / 3, 50]
    )


def test_metrics():
    metrics = measure(["Free Jazz music", "owls"], [["free jazz", "blues"], ["rome"]]).metrics
    assert metrics == pytest.approx(
        {"f1": 40, "bleu1": 50, "bleu2": 50, "rouge1": 40, "rouge2": 100 / 3, "rougeL": 40}, abs=1e-6
    )
    assert measure(["北京大学"], [["北京"]]).metrics["bleu1"] == pytest.approx(50)
