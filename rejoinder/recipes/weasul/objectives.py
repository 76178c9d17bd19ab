"""What WeaSuL's learner holds, and what it does in a step."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rejoinder.actors.dialogue_models import Shape
from rejoinder.actors.sharing import Shared
from rejoinder.actors.update import Term, Update
from rejoinder.policies.ewc import Ewc
from rejoinder.policies.history import AGENT, USER, Corpus, Example
from rejoinder.policies.losses import policy_gradient
from rejoinder.policies.speaker import Speaker
from rejoinder.recipes.weasul.settings import WeaSuLSettings
from rejoinder.rewards.estimator import CATEGORIES, Estimator, Transitions, estimator_loss
from rejoinder.rewards.grading import Grader, Rollouts, join_transitions
from rejoinder.rewards.negatives import Contrast, contrasts
from rejoinder.rewards.quality import Agent, lowest_scores
from rejoinder.rewards.returns import advantages, built_in_rewards

_FISHER_EXAMPLES = 128


def build(shape: Shape) -> dict[str, nn.Module]:
    agent, estimator = shape.agent(), shape.estimator()
    anchors = {"policy_ewc": Ewc(agent.policy), "estimator_ewc": Ewc(estimator)}
    return {"agent": agent, "user": shape.user(), "estimator": estimator, **anchors}


def _likelihood(model: Speaker, examples: Sequence[Example], name: str) -> Term:
    """Eq. 6, for each token."""
    lessons = model.lessons(examples)
    tokens = sum(lesson.tokens for lesson in lessons)
    sizes = [lesson.cost for lesson in lessons]
    return Term(lambda batch: {name: -model.log_likelihood(batch) / tokens}, lessons, sizes, dropout=True)


def _joint(agent: Agent, corpus: Corpus, dialogues: Sequence[int], settings: WeaSuLSettings, seed: int) -> list[Term]:
    """Eq. 7: the reply's term, and the modules'."""
    quality, window = settings.quality, settings.agent.window
    examples = corpus.examples(dialogues, [USER, AGENT] if settings.supervised.both_speakers else [AGENT], window)
    pairs = contrasts(examples, window, corpus, quality, np.random.default_rng(seed))

    def losses(batch: list[Contrast]) -> dict[str, Tensor]:
        each = agent.quality_losses(batch, quality.margin)
        return {f"{name}_loss": quality.weight * loss / len(pairs) for name, loss in each.items()}

    if settings.agent.model:  # Its prompt does not say whose turn it is.
        examples = [each for each in examples if each.history.next_speaker == AGENT]
    modules = Term(losses, pairs, [2 * len(pair.real.speakers) for pair in pairs], dropout=True)
    return [_likelihood(agent.policy, examples, "reply_loss"), modules]


def supervised(
    learner: str,
    corpus: Shared[Corpus],
    dialogues: Sequence[int],
    settings: WeaSuLSettings,
    learning_rate: float,
    seed: int,
    parts: Mapping[str, Any],
) -> Iterator[Update]:
    """`learner` is `user`, `agent`, or `modules` where those have their own encoder and so learn apart."""
    if learner == "user":
        examples = corpus.get().examples(dialogues, [USER], settings.agent.window, endings=True)
        yield Update("user", [_likelihood(parts["user"], examples, "user_loss")], learning_rate)
        return
    reply, modules = _joint(parts["agent"], corpus.get(), dialogues, settings, seed)
    terms = [modules] if learner == "modules" else [reply] if settings.agent.model else [reply, modules]
    yield Update("agent", terms, learning_rate)


def _policy_term(policy: Speaker, rollouts: Rollouts, settings: WeaSuLSettings) -> Term:
    """Eq. 13, on the unblocked samples if there are any, and else on the spoken replies."""
    weak = settings.weak_supervision
    turns = [turn for conversation in rollouts.conversations for turn in conversation.turns]
    used = slice(1, None) if settings.self_play.samples else slice(0, 1)
    rewards = built_in_rewards(rollouts, weak.returns)
    if settings.custom_reward.function:
        rewards = settings.custom_reward.mixed(rewards, rollouts.custom_rewards)
    gains = advantages(rollouts._replace(rewards=rewards), settings.self_play.turns, weak.returns)[:, used]
    outputs = [[reply.tokens for reply in turn.replies[used]] for turn in turns]
    scale = weak.policy_weight / sum(len(tokens) for group in outputs for tokens in group)

    def losses(rows: list[int]) -> dict[str, Tensor]:
        histories = [turns[row].history for row in rows]
        logprobs = policy.score(histories, [outputs[row] for row in rows], policy.settings.temperature)
        sampled = logprobs.new_tensor([reply.logprob for row in rows for reply in turns[row].replies[used]])
        gradient = policy_gradient(logprobs, sampled, logprobs.new_tensor(gains[rows].ravel()), weak.max_ratio)
        return {"policy_loss": scale * gradient}

    sizes = [policy.cost([turn.history], [group]) for turn, group in zip(turns, outputs, strict=True)]
    return Term(losses, range(len(turns)), sizes)


def _ewc_term(ewc: Ewc, model: nn.Module, weight: float, name: str) -> Term:
    return Term(lambda _: {name: ewc.penalty(model, weight)})


def _anchor_estimator(ewc: Ewc, estimator: Estimator, pairs: Transitions, discount: float, seed: int) -> None:
    """Its likelihood is Eq. 8's Boltzmann distribution, over a sample of the pairs."""
    rows = np.random.default_rng(seed).permutation(len(pairs.states))[:_FISHER_EXAMPLES]
    sample = Transitions(*(column[rows] for column in pairs))
    ewc.consolidate(estimator, (estimator(sample, discount).log_softmax(0)[at] for at in range(len(rows))))


def _estimator_update(
    step: int,
    corpus: Corpus,
    dialogues: Sequence[int],
    rollouts: Rollouts,
    settings: WeaSuLSettings,
    seed: int,
    parts: Mapping[str, Any],
) -> Update:
    estimator, ewc, weak = parts["estimator"], parts["estimator_ewc"], settings.weak_supervision
    grader = Grader(parts["agent"], settings.quality, weak.modules)
    examples = corpus.examples(dialogues, [AGENT], settings.agent.window)
    graded = [rollouts.transitions, human := grader.human(examples)]
    if weak.corrupted_pairs:
        graded.append(grader.corrupted(examples, human, corpus, np.random.default_rng([seed, 1])))
    pairs = join_transitions(graded)
    if step == weak.estimator_warmup and weak.ewc:
        _anchor_estimator(ewc, estimator, pairs, weak.returns.discount, seed)

    def losses(_: Any) -> dict[str, Tensor]:
        rewards = estimator(pairs, weak.returns.discount)
        categories = torch.tensor(pairs.categories, device=rewards.device)
        return {"estimator_loss": estimator_loss(rewards, categories, weak.estimator_penalty)}

    terms = [Term(losses), _ewc_term(ewc, estimator, weak.ewc, "estimator_ewc")]
    return Update("estimator", terms, weak.estimator_learning_rate, _describe(rollouts))


def weak_supervision(
    step: int,
    corpus: Shared[Corpus],
    dialogues: Sequence[int],
    rollouts: Rollouts | None,
    settings: WeaSuLSettings,
    seed: int,
    parts: Mapping[str, Any],
) -> Iterator[Update]:
    """One iteration of Algorithm 1, whose lines 9 to 18 and 21 the pools have done. The control has no rollouts."""
    agent, weak, data = parts["agent"], settings.weak_supervision, corpus.get()
    if step == 0 and weak.ewc:
        sample = np.random.default_rng(seed).permutation(len(data.dialogue_ends))[:_FISHER_EXAMPLES].tolist()
        last_turns = {each.dialogue: each for each in data.examples(sample, [AGENT], settings.agent.window)}
        likelihoods = (agent.policy.log_likelihood([each]) for each in agent.policy.lessons([*last_turns.values()]))
        parts["policy_ewc"].consolidate(agent.policy, likelihoods)

    if rollouts:
        # Line 7: the user simulator goes on learning from human dialogues.
        yield from supervised("user", corpus, dialogues, settings, weak.learning_rate, seed, parts)
        # Lines 17 to 20: the estimator learns from the categories, with the human pairs as VeryHigh.
        yield _estimator_update(step, data, dialogues, rollouts, settings, seed, parts)

    # Lines 8 and 22: the agent and its modules learn from the human dialogues, and the policy from its rewards.
    terms = _joint(agent, data, dialogues, settings, seed)
    terms.append(_ewc_term(parts["policy_ewc"], agent.policy, weak.ewc, "ewc"))
    if rollouts and step >= weak.estimator_warmup:
        terms.append(_policy_term(agent.policy, rollouts, settings))
    yield Update("agent", terms, weak.learning_rate)


def _describe(rollouts: Rollouts) -> dict[str, float]:
    """Each category's share of the simulated replies, and the estimator's mean reward for it."""
    categories = rollouts.transitions.categories
    metrics = {"lowest_score": float(lowest_scores(rollouts.transitions.logits).mean())}
    if len(rollouts.custom_rewards):
        metrics["custom_reward"] = float(rollouts.custom_rewards.mean())
    for category, name in enumerate(CATEGORIES):
        metrics[f"{name}_share"] = float((categories == category).mean())
        if metrics[f"{name}_share"]:
            metrics[f"{name}_reward"] = float(rollouts.rewards[categories == category].mean())
    return metrics
