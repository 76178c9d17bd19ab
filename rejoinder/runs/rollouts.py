"""What is recorded of the episodes that a step trained on."""

from statistics import fmean
from typing import Any

from rejoinder.policies.episodes import Groups, episodes_of, learned_from, steps_of
from rejoinder.rewards.advantages import has_signal


def reward_means(groups: Groups) -> dict[str, float]:
    """Return each reward's mean over the steps or the episodes that have it, and the mean of their mix."""
    episodes, means = episodes_of(groups), {"reward": 0.0}
    levels: list[list[Any]] = [episodes, steps_of(episodes)]
    for owners in levels:
        means["reward"] += fmean(each.reward for each in owners) if owners else 0
        for name in dict.fromkeys(name for each in owners for name in each.rewards):
            means[f"{name}_reward"] = fmean(each.rewards[name] for each in owners if name in each.rewards)
    return means


def counts(groups: Groups) -> dict[str, float]:
    """Return the mean, for each episode, of what their environment counted, such as tool calls."""
    episodes = episodes_of(groups)
    names = dict.fromkeys(name for each in episodes for name, note in each.notes.items() if isinstance(note, int))
    return {name: fmean(each.notes.get(name, 0) for each in episodes) for name in names}


def describe(groups: Groups) -> dict[str, float]:
    """Return the figures of a training step. KL and entropy are for each token, estimated from the policy's own."""
    steps = steps_of(episodes_of(trained := learned_from(groups)))
    own = [step for step in steps if not step.output.proposed]
    tokens = sum(len(step.output.tokens) for step in own) or 1
    drift = [step.output.logprob - step.reference for step in own if step.reference is not None]
    return (
        reward_means(trained)
        | {
            "advantage": fmean(abs(step.advantage) for step in steps),
            **({"kl": sum(drift) / tokens} if drift else {}),
            "entropy": -sum(step.output.logprob for step in own) / tokens,
            "no_signal": fmean(
                not (has_signal(g) if len(g) > 1 else any(s.advantage for s in steps_of(g))) for g in trained
            ),
            "cut_off": fmean(step.output.cut_off for step in steps),
        }
        | counts(trained)
    )


def as_rows(groups: Groups) -> list[dict[str, Any]]:
    """Return a row for each step. A reward for the whole episode stands in its last row."""
    rows = []
    for number, (group, trained) in enumerate(zip(groups, learned_from(groups), strict=True)):
        for at, episode in enumerate(group):
            for step in episode.steps:
                last, task, own = step is episode.steps[-1], episode.task, not step.output.proposed
                rows.append(
                    {
                        "group": number,
                        "episode": at,
                        "dialogue": str(task.dialogue),
                        "turn": task.position + step.position,
                    }
                    | {
                        "history": [text for _, text in episode.utterances(step.position)[-8:]],
                        "output": step.output.text,
                    }
                    | {
                        "ending": episode.ending,
                        "trained": any(episode is each for each in trained),
                        "proposed": not own,
                    }
                    | {"version": step.version, "logprob": step.output.logprob if own else None}
                    | {"entropy": -step.output.mean_logprob if own else None}
                    | {
                        "kl": (step.output.logprob - step.reference) / len(step.output.tokens)
                        if own and step.reference is not None
                        else None
                    }
                    | {name: note for name, note in step.notes.items() if isinstance(note, str | float | None)}
                    | {
                        f"{name}_reward": value
                        for name, value in (step.rewards | (episode.rewards if last else {})).items()
                    }
                    | {"reward": step.reward + episode.reward * last, "bonus": step.bonus, "advantage": step.advantage}
                )
    columns = dict.fromkeys(name for row in rows for name in row)
    return [columns | row for row in rows]
