"""What WeaSuL's learner does in a step."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rejoinder.actors.sharing import Shared
from rejoinder.policies.episodes import Groups, episodes_of, steps_of
from rejoinder.policies.losses import Batch, Term, Update, policy_term
from rejoinder.policies.speakers import DialoguePolicy
from rejoinder.policies.weasul.demonstrations import demonstrations, likelihood_term, log_likelihood
from rejoinder.policies.weasul.ewc import Ewc
from rejoinder.policies.weasul.history import AGENT, USER, Corpus, Example
from rejoinder.recipes.weasul.settings import WeaSuLSettings
from rejoinder.rewards.weasul.estimator import CATEGORIES, Estimator, Transitions, estimator_loss
from rejoinder.rewards.weasul.grading import Grader, join_transitions, transitions_of
from rejoinder.rewards.weasul.negatives import Contrast, contrasts
from rejoinder.rewards.weasul.quality import Agent

_FISHER_EXAMPLES = 128


def _likelihood(model: DialoguePolicy, examples: Sequence[Example], name: str) -> Term:
    """Eq. 6, for each token."""
    return likelihood_term(model, demonstrations(model, examples), name)


def _reply_term(agent: Agent, corpus: Corpus, batch: Batch, settings: WeaSuLSettings) -> Term:
    both = settings.supervised.both_speakers and not settings.agent.model
    return _likelihood(
        agent.policy, corpus.examples(batch.examples, [AGENT, *[USER] * both], settings.agent.window), "reply_loss"
    )


def _modules_term(agent: Agent, corpus: Corpus, batch: Batch, settings: WeaSuLSettings) -> Term:
    """The rest of Eq. 7."""
    quality, window = settings.quality, settings.agent.window
    examples = corpus.examples(batch.examples, [AGENT, *[USER] * settings.supervised.both_speakers], window)
    pairs = contrasts(examples, window, corpus, quality, np.random.default_rng(batch.seed))

    def losses(some: list[Contrast]) -> dict[str, Tensor]:
        each = agent.quality_losses(some, quality.margin)
        return {f"{name}_loss": quality.weight * loss / len(pairs) for name, loss in each.items()}

    return Term(losses, pairs, [2 * len(pair.real.speakers) for pair in pairs], dropout=True)


def _user_term(user: DialoguePolicy, corpus: Corpus, batch: Batch) -> Term:
    return _likelihood(user, corpus.examples(batch.examples, [USER], user.settings.window, endings=True), "user_loss")


def supervised(
    learner: str,
    corpus: Shared[Corpus],
    settings: WeaSuLSettings,
    learning_rate: float,
    batch: Batch,
    parts: Mapping[str, Any],
) -> Iterator[Update]:
    """Yield a supervised update.

    `learner` is `user`, `agent`, or `modules` where those have their own encoder and so learn apart.
    """
    if learner == "user":
        yield Update("user", [_user_term(parts["user"], corpus.get(), batch)], learning_rate)
        return
    agent, data = parts["agent"], corpus.get()
    reply = [_reply_term(agent, data, batch, settings)] if learner != "modules" else []
    modules = [_modules_term(agent, data, batch, settings)] if learner == "modules" or not settings.agent.model else []
    yield Update("agent", reply + modules, learning_rate)


def _ewc_term(ewc: Ewc, model: nn.Module, weight: float, name: str) -> Term:
    return Term(lambda _: {name: ewc.penalty(model, weight)})


def _anchor_speaker(ewc: Ewc, model: DialoguePolicy, speaker: int, corpus: Corpus, seed: int) -> None:
    """Anchor a speaker by the likelihood of its last turn in each of a sample of the dialogues."""
    sample = np.random.default_rng(seed).permutation(len(corpus.dialogue_ends))[:_FISHER_EXAMPLES].tolist()
    last_turns = {each.dialogue: each for each in corpus.examples(sample, [speaker], model.settings.window)}
    ewc.consolidate(model, (log_likelihood(model, [each]) for each in demonstrations(model, [*last_turns.values()])))


def _anchor_estimator(ewc: Ewc, estimator: Estimator, pairs: Transitions, discount: float, seed: int) -> None:
    """Anchor the estimator by the likelihood of a sample of the pairs, under Eq. 8's Boltzmann distribution."""
    rows = np.random.default_rng(seed).permutation(len(pairs.states))[:_FISHER_EXAMPLES]
    sample = Transitions(*(column[rows] for column in pairs))
    ewc.consolidate(estimator, (estimator(sample, discount).log_softmax(0)[at] for at in range(len(rows))))


def _estimator_update(corpus: Corpus, settings: WeaSuLSettings, batch: Batch, parts: Mapping[str, Any]) -> Update:
    estimator, ewc, weak = parts["estimator"], parts["estimator_ewc"], settings.weak_supervision
    grader = Grader(parts["agent"], settings.quality, weak.modules)
    examples = corpus.examples(batch.examples, [AGENT], settings.agent.window)
    graded = [transitions_of(batch.groups), human := grader.human(examples)]
    if weak.corrupted_pairs:
        graded.append(grader.corrupted(examples, human, corpus, np.random.default_rng([batch.seed, 1])))
    pairs = join_transitions(graded)
    if batch.step == weak.estimator_warmup and weak.ewc:
        _anchor_estimator(ewc, estimator, pairs, weak.returns.discount, batch.seed)

    def losses(_: Any) -> dict[str, Tensor]:
        rewards = estimator(pairs, weak.returns.discount)
        categories = torch.tensor(pairs.categories, device=rewards.device)
        return {"estimator_loss": estimator_loss(rewards, categories, weak.estimator_penalty, weak.estimator_log_z)}

    terms = [Term(losses), _ewc_term(ewc, estimator, weak.ewc, "estimator_ewc")]
    return Update("estimator", terms, weak.estimator_learning_rate, _by_category(batch.groups))


def weak_supervision(
    shared: Shared[Corpus], settings: WeaSuLSettings, batch: Batch, parts: Mapping[str, Any]
) -> Iterator[Update]:
    """One iteration of Algorithm 1, whose lines 9 to 18 and 21 the pools have done. The control has no episodes."""
    agent, user, weak, corpus = parts["agent"], parts["user"], settings.weak_supervision, shared.get()
    if batch.step == 0 and weak.ewc:
        _anchor_speaker(parts["policy_ewc"], agent.policy, AGENT, corpus, batch.seed)
    if batch.step == 0 and weak.user_ewc:
        _anchor_speaker(parts["user_ewc"], user, USER, corpus, batch.seed)

    if batch.groups:
        # Line 7: the user simulator goes on learning from human dialogues.
        anchor = [_ewc_term(parts["user_ewc"], user, weak.user_ewc, "user_ewc")] if weak.user_ewc else []
        yield Update("user", [_user_term(user, corpus, batch), *anchor], weak.learning_rate)
        # Lines 17 to 20: the estimator learns from the categories, with the human pairs as VeryHigh.
        yield _estimator_update(corpus, settings, batch, parts)

    # Lines 8 and 22: the agent and its modules learn from the human dialogues, and the policy from its rewards.
    terms = [_reply_term(agent, corpus, batch, settings), _modules_term(agent, corpus, batch, settings)]
    terms.append(_ewc_term(parts["policy_ewc"], agent.policy, weak.ewc, "ewc"))
    if batch.groups and batch.step >= weak.estimator_warmup:
        terms.append(policy_term(agent.policy, batch.groups, weak.max_ratio, weak.policy_weight))
    yield Update("agent", terms, weak.learning_rate)


def _by_category(groups: Groups) -> dict[str, float]:
    """Return each category's share of the simulated replies, and the estimator's mean reward for it."""
    steps, metrics = steps_of(episodes_of(groups)), dict[str, float]()
    for name in CATEGORIES:
        rewards = [step.rewards["estimator"] for step in steps if step.notes["category"] == name]
        metrics |= {f"{name}_share": len(rewards) / len(steps)} | (
            {f"{name}_reward": fmean(rewards)} if rewards else {}
        )
    return metrics
