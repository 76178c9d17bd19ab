"""What the engine is asked for, and what it gives back."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

Tokens = tuple[int, ...]


class Candidate(NamedTuple):
    tokens: Tokens
    """The ids as generated, with the end token unless the output was cut off."""
    logprob: float
    """Summed over `tokens`, at the decoding temperature."""
    cut_off: bool
    text: str = ""
    proposed: bool = False
    """Another model wrote it, and `logprob` is that model's."""

    @property
    def mean_logprob(self) -> float:
        """SemiDQG's Eq. 3."""
        return self.logprob / len(self.tokens)


@dataclass(frozen=True)
class Decoding:
    """Beam search with `count` beams (greedy for one), or `count` independent samples."""

    count: int = 1
    sample: bool = False
    temperature: float = 1.0
    seed: int = 0
    empty_from: float | None = None
    """The best output is empty just where that is at least this likely. With None, it competes as any token does."""
    max_tokens: int | None = None
    """In the place of the model's own limit."""
    memory: dict[Any, Any] | None = field(default=None, compare=False)
    """Where a model may keep what it has read, for later calls with the same weights."""
