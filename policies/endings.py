"""Why a simulated dialogue stops."""

from typing import Literal

from rejoinder.data.words import words
from rejoinder.policies.settings import SelfPlaySettings

Fault = Literal["dull", "repeat"]
Ending = Literal[Fault, "user_end", "user_repeat", "turn_limit"]


class StopRules:
    def __init__(self, settings: SelfPlaySettings) -> None:
        self.overlap = settings.overlap
        self.dull = {(), *(tuple(words(reply)) for reply in settings.dull_replies)}

    def repeats(self, reply: str, previous: str) -> bool:
        """Overlap is the share of the wordier turn's distinct words that the other has too."""
        new, old = set(words(reply)), set(words(previous))
        return len(new & old) > self.overlap * max(len(new), len(old))

    def fault(self, reply: str, previous: str) -> Fault | None:
        if tuple(words(reply)) in self.dull:
            return "dull"
        return "repeat" if self.repeats(reply, previous) else None
