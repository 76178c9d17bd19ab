"""Sequences of unequal length, without padding.

Linear layers see all tokens packed into one matrix. Attention sees small padded groups of like length.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor


def _split(members: np.ndarray, lengths: np.ndarray, share: float, slack: int) -> list[np.ndarray]:
    """Groups in which each length is at least that share of the longest, less the slack."""
    order = members[np.argsort(-lengths[members], kind="stable")]
    groups = []
    while len(order):
        size = np.count_nonzero(lengths[order] >= share * lengths[order[0]] - slack)
        groups.append(order[:size])
        order = order[size:]
    return groups


class Layout:
    """Where the packed rows of some sequences go when they are padded in groups, and back."""

    def __init__(
        self,
        lengths: Sequence[int] | np.ndarray,
        device: torch.device,
        groups: list[np.ndarray] | None = None,
        spare: int = 0,
    ) -> None:
        """Sequences that attend to those of another layout must be given its `groups`.

        `spare` rows follow the sequences' own. They belong to none, and hold nothing of use.
        """
        self.lengths, self.device = np.asarray(lengths), device
        everyone = np.arange(len(self.lengths))
        # On a GPU, launching more kernels costs more than the padding.
        self.groups = groups or (_split(everyone, self.lengths, 0.8, 4) if device.type == "cpu" else [everyone])
        self.starts = self.lengths.cumsum() - self.lengths
        self.shapes: dict[int, tuple[int, int]] = {}
        """(sequences, width) of each group that has any row."""
        rows, self._real = [], []
        for number, members in enumerate(self.groups):
            if width := int(self.lengths[members].max()):
                self.shapes[number] = len(members), width
                column = np.arange(width)
                real = column < self.lengths[members, None]
                rows.append(np.where(real, self.starts[members, None] + column, 0).ravel())
                self._real.append(real)
        source = np.concatenate(rows)
        slots = np.flatnonzero(np.concatenate([real.ravel() for real in self._real]))
        self._to_padded = self.tensor(source)
        self._to_packed = self.tensor(np.concatenate([slots[np.argsort(source[slots])], np.zeros(spare, int)]))

    def read_by(self, lengths: Sequence[int]) -> "Layout":
        """Regrouped, so that the sequences of these lengths which attend to it need little padding either."""
        if self.device.type != "cpu":
            return self
        groups = [part for members in self.groups for part in _split(members, np.asarray(lengths), 0.6, 6)]
        return Layout(self.lengths, self.device, groups)

    def tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.device, non_blocking=True)

    def positions(self) -> np.ndarray:
        """Return each row's place in its sequence."""
        return np.arange(self.lengths.sum()) - self.starts.repeat(self.lengths)

    def padding_masks(self) -> list[Tensor]:
        """Return what attention adds to hide each group's padding, as [sequences, 1, 1, width]."""
        return [self.tensor(np.where(real, 0, -np.inf).astype(np.float32))[:, None, None] for real in self._real]

    def pad(self, packed: Tensor) -> list[Tensor]:
        """Turn [rows, ...] into [sequences, width, ...] for each group. Padding repeats row 0."""
        pieces = packed.index_select(0, self._to_padded).split([count * width for count, width in self.shapes.values()])
        return [piece.unflatten(0, shape) for piece, shape in zip(pieces, self.shapes.values(), strict=True)]

    def pad_heads(self, packed: Tensor, heads: int) -> list[Tensor]:
        """Turn [rows, heads * size] into [sequences, heads, width, size] for each group."""
        return [group.transpose(1, 2) for group in self.pad(packed.unflatten(1, (heads, -1)))]

    def pack_heads(self, groups: Sequence[Tensor]) -> Tensor:
        """The inverse of `pad_heads`."""
        rows = [group.transpose(1, 2).reshape(-1, group.shape[1] * group.shape[3]) for group in groups]
        return (torch.cat(rows) if len(rows) > 1 else rows[0]).index_select(0, self._to_packed)
