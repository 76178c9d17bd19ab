"""Expected values are worked out by hand."""

import math

import numpy as np
import pytest
import torch
from torch import tensor

from rejoinder.data.records import Dialogue, Message, Turn
from rejoinder.policies.engine.interface import Candidate
from rejoinder.policies.episodes import Episode, Step, episodes_of, steps_of
from rejoinder.policies.losses import Batch, accumulate, policy_gradient
from rejoinder.policies.settings import AgentSettings
from rejoinder.policies.weasul.ewc import Ewc
from rejoinder.policies.weasul.history import Corpus, History
from rejoinder.policies.weasul.model import DialogueModel
from rejoinder.recipes.catalogue import PRESETS, load_settings
from rejoinder.recipes.weasul import objectives
from rejoinder.recipes.weasul.metrics import bleu4, distinct
from rejoinder.rewards.scoring import Scoring
from rejoinder.rewards.settings import CustomRewardSettings, QualitySettings, ReturnSettings
from rejoinder.rewards.weasul import quality
from rejoinder.rewards.weasul.estimator import HIGH, LOW, VERY_HIGH, Estimator, Transitions, categorise, estimator_loss
from rejoinder.rewards.weasul.grading import Grader, transitions_of
from rejoinder.rewards.weasul.negatives import contrasts, shuffled
from rejoinder.rewards.weasul.probes import probe_metrics
from rejoinder.rewards.weasul.returns import weasul_credit
from tests import toys

RNG = np.random.default_rng(0)
VECTORS = torch.nn.functional.normalize(tensor(RNG.normal(size=(9, 8)), dtype=torch.float32)).numpy()
CORPUS = Corpus.of(
    [
        Dialogue(0, "", tuple(Message(("user", "assistant")[at % 2], f"w{5 + at}") for at in part))
        for part in (range(4), range(4, 9))
    ],
    vectors=VECTORS,
    garbled=-VECTORS[[6, 8]],
    garbled_from=np.array([6, 8]),
    dull=np.ones((1, 8), "f"),
)


def logit(p):
    return math.log(p / (1 - p))


def stretch(count):
    return History(VECTORS[:count], np.arange(count) % 2, count % 2)


def graded(grader, turns):
    """The transitions of a conversation in which the utterance "k" has the k-th vector."""
    said = [{"role": ("user", "assistant")[at % 2], "content": str(at)} for at in range(2 * turns)]
    groups = [[Episode(Turn(0, 0, "", ()), said, [Step(None, position=at) for at in range(1, 2 * turns, 2)])]]
    grader.reward(lambda texts: VECTORS[[int(text) for text in texts]], groups)
    return transitions_of(groups)


@pytest.fixture
def agent():
    torch.manual_seed(0)
    policy = DialogueModel(AgentSettings(width=16, heads=2, window=5, dropout=0), 8, toys.vocabulary(20))
    return quality.Agent(policy, policy, in_context=True).eval()


def test_eq_1_relevance():
    loss = quality.relevance_loss(tensor([logit(0.9)]), tensor([logit(0.2)]))
    assert loss.item() == pytest.approx(-math.log(0.9) - math.log(0.8))


def test_eq_2_and_3_coherence_with_a_none_slot():
    logits = tensor([[math.log(3), math.log(4)], [math.log(3), -math.inf]])
    assert quality.coherence_loss(logits, tensor([2, 0])).item() == pytest.approx(-math.log(4 / 8) - math.log(1 / 4))


def test_eq_4_flow():
    assert quality.flow_loss(tensor([0.9, 0.5]), tensor([0.1, 0.3]), 0.54).item() == pytest.approx(0 + 0.34)


def test_the_modules_read_the_right_slots(agent):
    rows, _ = agent.policy.encode([stretch(4)], marked=[1])
    expected = [agent.relevance(rows[:1]), -agent.coherence(rows[4:]), torch.cosine_similarity(rows[4], rows[2], dim=0)]
    (first_turn, later), actions = agent.grade([stretch(2), stretch(4)])
    assert actions[1] == pytest.approx((rows[4] / rows[4].norm()).tolist(), abs=1e-5)
    assert later.tolist() == pytest.approx([value.item() for value in expected], abs=1e-5)
    assert np.isnan(first_turn).tolist() == [False, False, True]


def test_eq_5_to_7_joint_loss(agent):
    settings = load_settings("weasul-cpu", {"quality.weight": 0.3, "agent.window": 5})
    terms = [term(agent, CORPUS, Batch([0]), settings) for term in (objectives._reply_term, objectives._modules_term)]
    losses = accumulate(agent, terms, 1000, "fp32", 0)
    replies = sum(agent.policy.score([stretch(at)], [[(5 + at, 1)]]).item() for at in range(4))
    assert losses["reply_loss"].item() == pytest.approx(-replies / 8, abs=1e-5)
    for name in quality.MODULES:
        each = [agent.quality_losses([pair], 0.54)[name].item() for pair in terms[1].items]
        assert losses[f"{name}_loss"].item() == pytest.approx(0.3 * sum(each) / 3, abs=1e-5)


def test_negatives_change_only_what_they_say():
    last = CORPUS.examples([1], [0], window=5)[-1]
    corpus, kinds = CORPUS._replace(vectors=2 * VECTORS), set()
    for real, corrupt, right, replaced in contrasts(
        [last] * 500, 5, corpus, QualitySettings(), np.random.default_rng(0)
    ):
        ages = 5 - np.flatnonzero((real.vectors != corrupt.vectors).any(1))
        if not replaced:
            assert len(ages) and ((ages <= right).all() or (ages > right).all())
            continue
        assert ages.tolist() == [replaced]
        sources = {"copy": real.vectors[:-replaced], "garbled": -real.vectors[[-replaced]]}
        sources |= {"dull": corpus.dull, "random": corpus.vectors}
        (kind,) = (name for name, bank in sources.items() if (corrupt.vectors[-replaced] == bank).all(1).any())
        kinds.add(kind)
    assert kinds == set(sources)


def test_shuffling_keeps_bigrams_whole_and_never_returns_the_text():
    found = {shuffled("a b c d e", 2, np.random.default_rng(seed)) for seed in range(60)}
    assert found == {None, "a b e c d", "c d a b e", "c d e a b", "e a b c d", "e c d a b"}
    assert shuffled("too short", 1, RNG) is None


def test_probe_metrics():
    parts = [{"human": np.array([[0.9, 1], [0.5, 2]])}, {"human": np.array([[0.7, 3]]), "dull": np.array([[0.55, 3]])}]
    expected = {"low_human": 1 / 3, "low_dull": 1, "auc_dull": 2 / 3, "g_auc_dull": 1 / 6}
    assert probe_metrics(parts, low=0.6) == pytest.approx(expected)


def test_a_module_that_is_left_out_grades_nothing(agent):
    agent.calibration[:] = tensor([[0, 0, 0], [-9, 9, 9]])
    graders = (Grader(agent, QualitySettings(), heeded) for heeded in (quality.MODULES, ["coherence", "flow"]))
    assert [graded(grader, 1).categories.item() for grader in graders] == [LOW, VERY_HIGH]


def test_calibration_recovers_the_log_odds():
    """Unit Gaussians at 3 and at 1 have log-odds 2x − 4."""
    real, corrupt = (np.random.default_rng(mean).normal(mean, 1, (20_000, 1)) for mean in (3, 1))
    assert quality.fit_calibration(real, corrupt)[:, 0] == pytest.approx([2, -4], abs=0.15)


def test_categories_go_by_the_lowest_score():
    scores = [[0.9, 0.85, 0.81], [0.9, 0.7, 0.95], [0.99, 0.99, 0.59], [0.9, 0.9, math.nan], [0.9, 0.9, 0.9]]
    logits = np.array([[logit(score) for score in row] for row in scores])
    faulty = np.array([False] * 4 + [True])
    assert categorise(logits, faulty, QualitySettings()).tolist() == [VERY_HIGH, HIGH, LOW, VERY_HIGH, LOW]


def test_eq_8_to_10_estimator_loss():
    rewards, categories = tensor([2.0, 1.0, -1.0, -3.0]), tensor([VERY_HIGH, HIGH, LOW, LOW])
    log_z = math.log((math.exp(2) + math.exp(1) + (math.exp(-1) + math.exp(-3)) / 2) / 3)
    expected = -(2 + 0.5 * 1 + 2) + 0.5 * log_z + 0.1 * (4 + 1 + 5) / 3
    assert estimator_loss(rewards, categories, 0.1).item() == pytest.approx(expected, abs=1e-5)
    assert estimator_loss(rewards + 100, categories, 0).item() == pytest.approx(
        estimator_loss(rewards, categories, 0).item(), abs=1e-4
    )
    assert estimator_loss(rewards, categories, 0, log_z=False).item() == pytest.approx(-(2 + 0.5 * 1 + 2))  # Eq. 10.
    # Without High, the weights sum to zero and log Z drops out.
    assert estimator_loss(rewards[[0, 2]], categories[[0, 2]], 0).item() == pytest.approx(-3)


def test_the_estimator_orders_the_categories_and_stays_bounded():
    torch.manual_seed(0)
    categories = np.repeat([LOW, HIGH, VERY_HIGH], [40, 5, 15])
    actions, zeros = VECTORS[categories], np.zeros((60, 3), np.float32)
    batch, estimator = Transitions(zeros, actions, zeros, zeros, categories), Estimator(3, 8)
    optimizer = torch.optim.Adam(estimator.parameters(), 1e-3)
    for _ in range(150):
        optimizer.zero_grad()
        estimator_loss(estimator(batch, 0.9), tensor(categories), 0.5).backward()
        optimizer.step()
    low, high, very_high = estimator(batch, 0.9)[[0, 40, 45]].tolist()
    assert -5 < low < high - 0.3 < very_high - 0.6 < 5


def test_eq_14_shaping():
    estimator, same = Estimator(3, 8), np.ones((2, 3), np.float32)
    after, before = np.array([[0, 0, 0], [1, 2, math.nan]], "f"), np.array([[0, 0, 0], [4, 0, 1]], "f")
    plain, shaped = estimator(Transitions(same, VECTORS[[0, 0]], after, before, np.zeros(2)), 0.9).tolist()
    assert shaped - plain == pytest.approx(0.9 * math.tanh(0.3) - math.tanh(0.5), abs=1e-5)


def reply(f, logprob=0.0, reference=0.0, fault=None, category="high", tokens=(1,)):
    return Step(
        Candidate(tokens, logprob, False), reference=reference, reward=f, notes={"fault": fault, "category": category}
    )


def advantages(groups, max_turns, **settings):
    """A group is a list of conversations, each of which is a list of replies. Its first conversation explores."""
    played = [[Episode(None, steps=steps, exploring=at == 0) for at, steps in enumerate(group)] for group in groups]
    weasul_credit(ReturnSettings(**settings), max_turns, played)
    return [step.advantage for step in steps_of(episodes_of(played))]


def test_eq_13_as_the_paper_has_it():
    groups = [[[reply(1, -2), reply(3, -4)]], [[reply(5, -1, fault="dull")]]]
    assert advantages(groups, 5, discount=0.5, entropy=1, kl=0, baseline=False) == [3 + 0.5 * 7, 7, 6]


def test_the_kl_anchor():
    assert advantages([[[reply(1, -2, -7)]]], 1, kl=0.1, baseline=False) == pytest.approx([1 - 0.5])


def test_ending_early_pays_only_by_its_cause():
    """The rewards are already standard: ±1. Low's mean is −1 and the batch's is 0."""
    groups = [[[reply(1)]], [[reply(-1, fault="dull", category="low")]], [[reply(1), reply(-1, category="low")]]]
    first_turns = np.array([1 + 0, -1 - 0.5 - 0.25, 1 - 0.5 + 0])
    assert advantages(groups, 3, discount=0.5) == pytest.approx([*(first_turns - first_turns.mean()), 0], abs=1e-5)


def test_samples_are_measured_against_their_siblings_and_the_exploring_one_teaches_nothing():
    group = [[reply(1)], [reply(1)], [reply(-1, fault="repeat", category="low")], [reply(-1, category="low")]]
    returns = np.array([1, -1 - 0.5, -1])
    assert advantages([group], 2, discount=0.5) == pytest.approx([0, *(returns - returns.mean())], abs=1e-5)


def test_under_every_preset_a_reward_on_the_last_turn_reaches_the_first():
    for preset in (name for name in PRESETS if name.startswith("weasul")):
        settings = load_settings(preset, {})
        won, lost = ([reply(0), reply(0), reply(f)] for f in (1, -1))
        groups = [[[reply(0)], won, lost]] if settings.self_play.samples else [[won], [lost]]
        advantages(groups, 3, **settings.weak_supervision.returns.model_dump())
        assert won[0].advantage > 0.5 and lost[0].advantage < -0.5


def test_length_neutral_advantages_do_not_follow_length():
    group = [[reply(f, tokens=(1,) * (1 + at))] for at, f in enumerate([0, 1, 2, 6])]
    found = np.array(advantages([group], 1, length_neutral=True)[1:])
    assert found * np.std([0, 1, 2, 6]) == pytest.approx([0.5, -1, 0.5], abs=1e-4)


def test_the_lowest_logit_takes_its_share_of_the_reward():
    lowest = quality.lowest_logits(np.array([[3, 2, math.nan], [1, 5, -2]])).tolist()
    rewards = {"quality": lambda _: [lowest], "estimator": lambda _: [[1.0, 2.0]]}
    weights = CustomRewardSettings().beside(quality=0.25, estimator=0.75)
    ((episode,),) = Scoring(rewards, weights)([[Episode(None, steps=[reply(0), reply(0)])]])
    assert [step.reward for step in episode.steps] == [1.25, 1]


def test_specificity_pays_for_tokens_that_other_conversations_lack():
    groups = [[[reply(0, tokens=tokens) for tokens in said]] for said in ([(1, 1), (1, 2)], [(1,), (3, 3)])]
    found = np.array(advantages(groups, 2, baseline=False, specificity=2, discount=0))
    assert found - found[0] == pytest.approx([0, math.log(2), 0, 2 * math.log(2)])


def test_eq_12_gradient_with_a_clipped_ratio():
    logprobs = tensor([-1.0, -1.0, -1.0], requires_grad=True)
    policy_gradient(logprobs, tensor([-1.0, -1 + math.log(2), -9]), tensor([3.0, 3.0, -1.0]), max_ratio=2).backward()
    assert logprobs.grad.tolist() == pytest.approx([-3, -1.5, 2])


def test_ewc():
    model = torch.nn.Linear(2, 1, bias=False)
    ewc = Ewc(model)
    assert ewc.penalty(model, 0.4).item() == 0
    ewc.consolidate(model, (model(tensor(x))[0] for x in ([1.0, 2.0], [3.0, 0.0])))
    model.weight.data += tensor([1.0, 3.0])
    assert ewc.penalty(model, 0.4).item() == pytest.approx(0.2 * (5 * 1 + 2 * 9))


def test_later_turns_change_no_grade(agent):
    short, long = (graded(Grader(agent, QualitySettings()), turns) for turns in (2, 3))
    np.testing.assert_allclose(long.logits[:2], short.logits, atol=1e-5)
    np.testing.assert_allclose(long.previous_logits, [[0, 0, 0], *long.logits[:2]])


def test_speakers_survive_the_window(agent):
    whole, seen = stretch(8), stretch(8).last(5)
    swapped = History(seen.vectors, 1 - seen.speakers, 1 - seen.next_speaker)
    a, b, c = agent.states([whole, seen, swapped])
    np.testing.assert_allclose(a, b, atol=1e-6)
    assert not np.allclose(a, c, atol=1e-3)


def test_the_user_learns_its_end_signal_where_the_assistant_spoke_last():
    ends = [each for each in CORPUS.examples([0, 1], [0], window=5, endings=True) if not each.text]
    assert [(each.dialogue, len(each.history.speakers)) for each in ends] == [(0, 4)]


def test_metrics():
    assert (distinct(["a b a", "a b"], 1), distinct(["a b a", "a b"], 2)) == pytest.approx((40, 200 / 3))
    assert bleu4(["a b c d e", "x"], ["a b c d f", "y"]) == pytest.approx(50 * (4 / 5 * 3 / 4 * 2 / 3 * 1 / 2) ** 0.25)
