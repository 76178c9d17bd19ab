"""The figures of an assistant's episodes, and of the simulated users that it met."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean

from rejoinder.data.records import Dialogue
from rejoinder.data.words import words
from rejoinder.policies.episodes import FAILED, Episode, Groups, episodes_of, finished
from rejoinder.runs.job import Metrics
from rejoinder.runs.rollouts import counts, reward_means

_COMMON = 0.5
"""A word that is in more than this share of the goals tells none from another."""


def _mean_words(name: str, texts: list[str]) -> Metrics:
    return {name: fmean(len(words(text)) for text in texts)} if texts else {}


def agent_figures(played: Groups) -> Metrics:
    episodes = episodes_of(groups := finished(played))
    logged = [m.content for each in episodes for m in each.task.messages if m.role == "assistant"]
    endings = Counter(each.ending for each in episodes_of(played))
    return (
        reward_means(groups)
        | counts(groups)
        | {"turns": fmean(len(each.replies) for each in episodes)}
        | _mean_words("reply_words", [step.output.text for each in episodes for step in each.replies])
        | _mean_words("logged_reply_words", logged)
        | {f"ends_{name}": endings[name] / endings.total() for name in ("user_end", "turn_limit", "call_limit", FAILED)}
        | {"episodes": len(episodes)}
    )


def _goal_kept(episodes: Sequence[Episode]) -> Metrics:
    """Return the share of a goal's telling words that the simulated user said.

    Where there is a log, only the words that the logged user said count.
    """
    goals = [set(words(str(each.fields.get("goal") or ""))) for each in episodes]
    spread, shares = Counter(word for goal in goals for word in goal), []
    for episode, goal in zip(episodes, goals, strict=True):
        telling = {word for word in goal if spread[word] <= max(1, _COMMON * len(goals))}
        telling -= {word for message in episode.task.history() for word in words(message.text)}
        if logged := [m.text for m in episode.task.messages[episode.task.position :] if m.role == "user"]:
            telling &= set(words(" ".join(logged)))
        said = {word for entry in episode.said if entry["role"] == "user" for word in words(entry["content"])}
        shares += [len(telling & said) / len(telling)] if telling else []
    return {"user_goal": fmean(shares)} if shares else {}


def _role_kept(episodes: Sequence[Episode], logs: Sequence[Dialogue]) -> Metrics:
    """The share of its messages that a classifier of the logs' utterances takes for a user's and not an assistant's."""
    from sklearn.feature_extraction.text import CountVectorizer
    from sklearn.naive_bayes import MultinomialNB
    from sklearn.pipeline import make_pipeline

    known = [message for each in logs for message in each.messages if words(message.text)]
    said = [entry["content"] for each in episodes for entry in each.said if entry["role"] == "user"]
    if not said or len({message.role for message in known}) < 2:
        return {}
    model = make_pipeline(CountVectorizer(tokenizer=words, token_pattern=None, ngram_range=(1, 2)), MultinomialNB())
    model.fit([message.text for message in known], [message.role for message in known])
    return {"user_role": float((model.predict(said) == "user").mean())}


def user_figures(played: Groups, logs: Sequence[Dialogue]) -> Metrics:
    episodes = episodes_of(finished(played))
    ends = {"user_ends": fmean(each.ending == "user_end" for each in episodes)}
    return _goal_kept(episodes) | _role_kept(episodes, logs) | ends
