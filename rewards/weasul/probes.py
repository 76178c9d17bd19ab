"""Whether a score tells human replies from each kind of bad one."""

from collections.abc import Mapping, Sequence

import numpy as np

from rejoinder.policies.speakers import Embed
from rejoinder.policies.weasul.history import AGENT, USER, Corpus
from rejoinder.rewards.settings import QualitySettings
from rejoinder.rewards.weasul.estimator import Estimator
from rejoinder.rewards.weasul.negatives import replace_turn, shuffled
from rejoinder.rewards.weasul.quality import Modules, lowest_scores

Scores = dict[str, np.ndarray]
"""By kind of reply: [replies, the lowest module score and perhaps g]."""


def auc(good: np.ndarray, bad: np.ndarray) -> float:
    from sklearn.metrics import roc_auc_score

    return float(roc_auc_score([1] * len(good) + [0] * len(bad), np.concatenate([good, bad])))


def contrast(
    modules: Modules, settings: QualitySettings, corpus: Corpus, dialogues: list[int], seed: int
) -> np.ndarray:
    """Return the logits of each human reply and of a bad one in its place: [replies, real and corrupt, modules]."""
    rng, examples = np.random.default_rng(seed), corpus.examples(dialogues, [AGENT], modules.settings.window)
    pairs = [replace_turn(each, 1, corpus, settings, rng) for each in examples]
    return modules.grade([stretch for pair in pairs for stretch in (pair.real, pair.corrupt)])[0].reshape(
        len(pairs), 2, -1
    )


def probe(
    modules: Modules, estimator: Estimator | None, embed: Embed, corpus: Corpus, dialogues: list[int], seed: int
) -> list[Scores]:
    rng, examples = np.random.default_rng(seed), corpus.examples(dialogues, [AGENT], modules.settings.window)
    garbled = {at: text for at, each in enumerate(examples) if (text := shuffled(each.text, 1, rng))}

    def drawn(bank: np.ndarray) -> dict[int, np.ndarray]:
        return dict(enumerate(bank[rng.integers(len(bank), size=len(examples))])) if len(bank) else {}

    def latest(speaker: int) -> dict[int, np.ndarray]:
        said = (each.history.vectors[each.history.speakers == speaker] for each in examples)
        return {at: vectors[-1] for at, vectors in enumerate(said) if len(vectors)}

    kinds: dict[str, Mapping[int, np.ndarray]] = {
        "human": dict(enumerate(each.vector for each in examples)),
        "random": drawn(corpus.vectors),
        "parrot": latest(USER),
        "repeat": latest(AGENT),
        "dull": drawn(corpus.dull),
        "shuffled": dict(zip(garbled, embed(list(garbled.values())), strict=True)),
    }
    scores, states = {}, modules.states([each.history for each in examples])
    for kind, replies in kinds.items():
        if replies:
            logits, actions = modules.grade([examples[at].history.then(vector) for at, vector in replies.items()])
            unshaped = [estimator.unshaped(states[list(replies)], actions).cpu().numpy()] if estimator else []
            scores[kind] = np.stack([lowest_scores(logits), *unshaped], 1)
    return [scores]


def probe_metrics(parts: Sequence[Scores], low: float) -> dict[str, float]:
    """Return how well the modules and the estimator tell human replies from bad ones, with no rule to help them."""
    kinds = dict.fromkeys(kind for part in parts for kind in part)
    scores = {kind: np.concatenate([part[kind] for part in parts if kind in part]) for kind in kinds}
    metrics = {f"low_{kind}": float((found[:, 0] < low).mean()) for kind, found in scores.items()}
    human = scores.pop("human")
    for kind, bad in scores.items():
        for name, ours, theirs in zip(("auc", "g_auc"), human.T, bad.T, strict=False):
            metrics[f"{name}_{kind}"] = auc(ours, theirs)
    return metrics
