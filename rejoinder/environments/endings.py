"""WeaSuL's environment: a simulated user, and the rules that stop a conversation (section 3.8)."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Literal

from rejoinder.data.words import words
from rejoinder.environments.play import SimulatedUser
from rejoinder.policies.episodes import Episode
from rejoinder.policies.settings import SelfPlaySettings
from rejoinder.policies.speakers import Speaker

Fault = Literal["dull", "repeat"]
Ending = Literal[Fault, "user_end", "user_repeat", "turn_limit"]


_GENERIC_SHARE = 0.03


def common_words(utterances: Iterable[str]) -> tuple[str, ...]:
    """Return the words of which the most generic utterances are made.

    An utterance is as generic as its rarest word is frequent. At most `_GENERIC_SHARE` of them have no other word,
    where copies count once, so that a greeting which opens every dialogue cannot fill that share alone.
    """
    said = {own for text in utterances if (own := frozenset(words(text)))}
    counts = Counter(word for own in said for word in own)
    rarest = sorted((min(map(counts.__getitem__, own)) for own in said), reverse=True)
    return tuple(sorted(word for word, count in counts.items() if count > rarest[int(_GENERIC_SHARE * len(rarest))]))


class StopRules:
    def __init__(self, settings: SelfPlaySettings) -> None:
        self.overlap = settings.overlap
        self.dull = {tuple(words(reply)) for reply in settings.dull_replies}
        self.common = frozenset(settings.common_words or ())

    def repeats(self, reply: str, previous: str) -> bool:
        """Overlap is the share of the wordier turn's distinct words that the other has too."""
        new, old = set(words(reply)), set(words(previous))
        return len(new & old) > self.overlap * max(len(new), len(old))

    def fault(self, reply: str, previous: str) -> Fault | None:
        if (said := tuple(words(reply))) in self.dull or self.common.issuperset(said):
            return "dull"
        return "repeat" if self.repeats(reply, previous) else None


def _last_two(episode: Episode, role: str) -> list[str]:
    """Return a speaker's newest utterance and the one before it."""
    return ["", *(text for speaker, text in episode.utterances() if speaker == role)][:-3:-1]


class ImpatientUser(SimulatedUser):
    """A simulated user whose conversation also ends at a dull reply, or when either side repeats itself."""

    def __init__(self, user: Speaker, settings: SelfPlaySettings) -> None:
        self.user, self.rules = user, StopRules(settings)

    def answer(self, episodes: Sequence[Episode], seed: int, last: bool) -> None:
        for episode in episodes:
            episode.ending = episode.steps[-1].notes["fault"] = self.rules.fault(*_last_two(episode, "assistant"))
        super().answer([each for each in episodes if not each.ending], seed, last)
        for episode in episodes:
            if episode.said[-1]["role"] == "user" and self.rules.repeats(*_last_two(episode, "user")):
                episode.ending = "user_repeat"
