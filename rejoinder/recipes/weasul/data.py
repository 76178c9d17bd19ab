"""The dialogues that WeaSuL reads."""

from collections.abc import Iterator, Sequence

from rejoinder.data.leaks import Seen
from rejoinder.data.reading import USUAL, read_dialogues
from rejoinder.data.records import Dialogue, Message
from rejoinder.data.settings import ReadSettings
from rejoinder.data.stats import whole_dialogues
from rejoinder.data.streams import draw, hold_out
from rejoinder.errors import RejoinderError
from rejoinder.recipes.weasul.settings import WeaSuLSettings
from rejoinder.seeds import derive_seed

Messages = Sequence[Message]
Data = dict[str, list[Messages]]
"""By split: `train`, `valid`, and perhaps `pretrain`, `test` and `whole_test`."""
_LONGEST = 100
"""Utterances. A step learns from whole dialogues, so a longer one is cut into pieces."""


def opening(messages: Messages) -> Messages:
    """Up to the assistant's first reply to the user, or all of it if there is none yet. Empty if no user speaks."""
    for at, message in enumerate(messages):
        if message.role == "user" and (at + 1 == len(messages) or messages[at + 1].role == "assistant"):
            return messages[: at + 1]
    return ()


def said(dialogue: Dialogue) -> Messages:
    """Without empty messages, which would teach silence. The first carries the context and the record's own fields."""
    messages = [message._replace(content=message.text, before=()) for message in dialogue.messages if message.text]
    context = ({"role": "system", "content": dialogue.context},)
    return (messages[0]._replace(before=context, extra=dialogue.extra), *messages[1:]) if messages else ()


def _pieces(dialogue: Dialogue) -> Iterator[Dialogue]:
    """Each piece but the last ends with the user, or the simulated user would learn to leave there."""
    messages, start = dialogue.messages, 0
    while start < len(messages):
        stop = start + _LONGEST if len(messages) - start > _LONGEST + 4 else len(messages)
        stop -= stop < len(messages) and messages[stop - 1].role == "assistant"
        yield dialogue._replace(messages=messages[start:stop])
        start = stop


def _answers(messages: Messages) -> bool:
    return bool(start := len(opening(messages))) and any(m.role == "assistant" and m.learned for m in messages[start:])


def read_conversations(
    source: str, how: ReadSettings = USUAL, budget: int | None = None, seed: int = 0
) -> list[Messages]:
    """The dialogues in which the assistant answers the user."""
    pieces = (piece for dialogue in whole_dialogues(read_dialogues(source, how)) for piece in _pieces(dialogue))
    usable = filter(_answers, map(said, pieces))
    if not (dialogues := draw(usable, budget, seed) if budget else list(usable)):
        raise RejoinderError(f"{source} has no dialogue in which the assistant answers the user.")
    return dialogues


def _drop_leaks(data: Data) -> None:
    seen = Seen([*data["train"], *data.get("pretrain", [])])
    for split in [name for name in ("valid", "test") if name in data]:
        whole = data[split]
        if len(fresh := seen.fresh(whole, lambda messages: messages, split, "dialogue")) < len(whole):
            data |= {split: fresh} | ({"whole_test": whole} if split == "test" else {})


def read(settings: WeaSuLSettings) -> Data:
    files, seed = settings.data, derive_seed(settings.seed, "dialogues")
    budgets = {"train": files.dialogues, "pretrain": files.dialogues, "valid": None, "test": None}
    data = {
        split: read_conversations(source, files, budget, seed)
        for split, budget in budgets.items()
        if (source := getattr(files, split))
    }
    if "valid" not in data:
        numbered = list(enumerate(data["train"]))
        held = hold_out(range(len(numbered)), files.valid_share, derive_seed(settings.seed, "valid"))
        data["train"], data["valid"] = (
            [each for at, each in numbered if (at in held) == side] for side in (False, True)
        )
    if files.drop_leaks:
        _drop_leaks(data)
    return {split: each if "train" in split else each[: files.measured_dialogues] for split, each in data.items()}
