"""The dialogues that WeaSuL reads."""

from collections.abc import Iterator

from rejoinder.data.leaks import Seen
from rejoinder.data.reading import USUAL, read_dialogues
from rejoinder.data.records import Dialogue, Entry
from rejoinder.data.settings import ReadSettings
from rejoinder.data.stats import whole_dialogues
from rejoinder.data.streams import draw, split_off
from rejoinder.errors import RejoinderError
from rejoinder.recipes.weasul.settings import WeaSuLSettings
from rejoinder.seeds import derive_seed

Data = dict[str, list[Dialogue]]
"""By split: `train`, `valid`, and perhaps `pretrain`, `test` and `whole_test`."""
_LONGEST = 100
"""Utterances. A step learns from whole dialogues, so a longer one is cut into pieces."""


def _without_silence(dialogue: Dialogue) -> Dialogue:
    """Drop the empty messages, which would teach silence. Tool calls that came with one go to the next message."""
    messages, waiting = [], tuple[Entry, ...]()
    for message in dialogue.messages:
        if message.text:
            learned = message.learned and bool(message.content.strip())
            messages.append(message._replace(before=waiting + message.before, learned=learned))
        waiting = () if message.text else waiting + message.before
    return dialogue._replace(messages=tuple(messages))


def _pieces(dialogue: Dialogue) -> Iterator[Dialogue]:
    """Cut a long dialogue.

    Each piece but the last ends with the user, or the simulated user would learn to leave there.
    """
    messages, start = dialogue.messages, 0
    while start < len(messages):
        stop = start + _LONGEST if len(messages) - start > _LONGEST + 4 else len(messages)
        stop -= stop < len(messages) and messages[stop - 1].role == "assistant"
        yield dialogue._replace(messages=messages[start:stop])
        start = stop


def _answers(dialogue: Dialogue) -> bool:
    start = dialogue.opening().position
    return bool(start) and any(m.role == "assistant" and m.learned for m in dialogue.messages[start:])


def read_conversations(
    source: str, how: ReadSettings = USUAL, budget: int | None = None, seed: int = 0
) -> list[Dialogue]:
    """The dialogues in which the assistant answers the user."""
    pieces = (piece for dialogue in whole_dialogues(read_dialogues(source, how)) for piece in _pieces(dialogue))
    usable = filter(_answers, map(_without_silence, pieces))
    if not (dialogues := draw(usable, budget, seed) if budget else list(usable)):
        raise RejoinderError(f"{source} has no dialogue in which the assistant answers the user.")
    return dialogues


def _drop_leaks(data: Data) -> None:
    seen = Seen(each.messages for each in (*data["train"], *data.get("pretrain", [])))
    for split in [name for name in ("valid", "test") if name in data]:
        whole = data[split]
        if len(fresh := seen.fresh(whole, lambda each: each.messages, split, "dialogue")) < len(whole):
            data |= {split: fresh} | ({"whole_test": whole} if split == "test" else {})


def read(settings: WeaSuLSettings) -> Data:
    files, seed = settings.data, derive_seed(settings.seed, "dialogues")
    budgets = {"train": files.dialogues, "pretrain": files.dialogues, "valid": None, "test": None}
    data = {
        split: read_conversations(source, files, budget, seed)
        for split, budget in budgets.items()
        if (source := files.training_file if split == "train" else getattr(files, split))
    }
    if "valid" not in data:
        data["train"], data["valid"] = split_off(data["train"], files.valid_share, derive_seed(settings.seed, "valid"))
    if files.drop_leaks:
        _drop_leaks(data)
    return {split: each if "train" in split else each[: files.measured_dialogues] for split, each in data.items()}
