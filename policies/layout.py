"""Sequences of unequal length, without padding.

Linear layers see all tokens packed into one matrix. Attention sees small padded groups of like length.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor


def _group_by_length(lengths: np.ndarray, device: torch.device) -> list[np.ndarray]:
    order = np.argsort(-lengths, kind="stable")
    if device.type != "cpu":  # On a GPU, launching more kernels costs more than the padding.
        return [order]
    groups = []
    while len(order):
        size = np.count_nonzero(lengths[order] >= 0.8 * lengths[order[0]] - 4)
        groups.append(order[:size])
        order = order[size:]
    return groups


class Layout:
    """Where the packed rows of some sequences go when they are padded in groups, and back."""

    def __init__(self, lengths: Sequence[int] | np.ndarray, device: torch.device, like: "Layout | None" = None) -> None:
        """With `like`, sequence i joins the group of that layout's sequence i, so that it can attend to it."""
        self.lengths = np.asarray(lengths)
        self.device = device
        self.groups: list[np.ndarray] = like.groups if like else _group_by_length(self.lengths, device)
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
        self._to_packed = self.tensor(slots[np.argsort(source[slots])])

    def tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.device, non_blocking=True)

    def positions(self) -> np.ndarray:
        """Each row's place in its sequence."""
        return np.arange(self.lengths.sum()) - self.starts.repeat(self.lengths)

    def padding_masks(self) -> list[Tensor]:
        """For each group, what attention adds to hide padding: [sequences, 1, 1, width]."""
        return [self.tensor(np.where(real, 0, -np.inf).astype(np.float32))[:, None, None] for real in self._real]

    def pad(self, packed: Tensor) -> list[Tensor]:
        """[rows, ...] as [sequences, width, ...] for each group. Padding repeats row 0."""
        pieces = packed.index_select(0, self._to_padded).split([count * width for count, width in self.shapes.values()])
        return [piece.unflatten(0, shape) for piece, shape in zip(pieces, self.shapes.values(), strict=True)]

    def pad_heads(self, packed: Tensor, heads: int) -> list[Tensor]:
        """[rows, heads * size] as [sequences, heads, width, size] for each group."""
        return [group.transpose(1, 2) for group in self.pad(packed.unflatten(1, (heads, -1)))]

    def pack_heads(self, groups: Sequence[Tensor]) -> Tensor:
        """The inverse of `pad_heads`."""
        rows = [group.transpose(1, 2).reshape(-1, group.shape[1] * group.shape[3]) for group in groups]
        return (torch.cat(rows) if len(rows) > 1 else rows[0]).index_select(0, self._to_packed)
