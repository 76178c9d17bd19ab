"""What a reward actor asks of a reward."""

from collections.abc import Sequence
from typing import Protocol, TypeVar

State = TypeVar("State", contravariant=True)
Output = TypeVar("Output", contravariant=True)


class Reward(Protocol[State, Output]):
    def __call__(self, states: Sequence[State], candidates: Sequence[Sequence[Output]]) -> list[list[float]]:
        """A number for each candidate of each state. Higher is better."""
