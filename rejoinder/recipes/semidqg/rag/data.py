"""The logs and the passages that the retrieval producer learns from."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

from rejoinder.data.formats.fields import unpacked
from rejoinder.data.leaks import Seen
from rejoinder.data.reading import read_dialogues
from rejoinder.data.records import Dialogue, Turn, dialogues_of
from rejoinder.data.settings import ReadSettings
from rejoinder.data.streams import draw, hold_out
from rejoinder.errors import RejoinderError
from rejoinder.recipes.semidqg.settings import SemiDqgSettings
from rejoinder.search.passages import Passages, as_id, read_passages
from rejoinder.seeds import derive_seed


class Logs(NamedTuple):
    passages: Passages
    labelled: list[Turn]
    unlabelled: list[Turn]
    valid: list[Turn]
    test: list[Turn]


def relevant(turn: Turn) -> list[str] | None:
    """Return the ids of the passages that a reply is said to rest on: none if it needs no search, None if unknown."""
    own = {**(turn.extra or {}), **(turn.messages[turn.position].extra or {})}
    given = unpacked(next((value for name, value in own.items() if name.lower() == "relevant"), None))
    if given in (None, ""):
        return [] if turn.labelled and not turn.queries else None
    return [*map(as_id, given if isinstance(given, list | tuple) else [given])]


def _is_labelled(turn: Turn) -> bool:
    return turn.labelled or relevant(turn) is not None


def _turns(dialogues: Iterable[Dialogue]) -> Iterator[Turn]:
    return (
        turn for each in dialogues for turn in each.turns() if turn.position and (turn.response or _is_labelled(turn))
    )


def _without_labels(dialogue: Dialogue) -> Dialogue:
    def rest(fields: object) -> dict[str, object] | None:
        return (
            {name: value for name, value in fields.items() if name.lower() != "relevant"}
            if isinstance(fields, dict)
            else None
        )

    messages = tuple(message._replace(queries=None, extra=rest(message.extra)) for message in dialogue.messages)
    return dialogue._replace(messages=messages, extra=rest(dialogue.extra))


def to_measure(turns: list[Turn], limit: int | None = None) -> list[Turn]:
    """Return the turns to measure on. Where some name their passages, those are only the labelled ones."""
    turns = [turn for turn in turns if relevant(turn) is not None] if any(map(relevant, turns)) else turns
    return [turns[at] for at in sorted(draw(range(len(turns)), limit or len(turns), seed=0))]


def read_turns(source: str, how: ReadSettings) -> list[Turn]:
    if not (turns := list(_turns(read_dialogues(source, how)))):
        raise RejoinderError(f"{source} has no turn in which the assistant answers the user.")
    return turns


def read_logs(settings: SemiDqgSettings) -> Logs:
    files, seed = settings.data, settings.seed
    if not (files.train or files.unlabeled):
        raise RejoinderError("This needs chat logs. Add data.unlabeled=FILE.")
    passages = read_passages(settings.search.pages_file)
    valid, test = (read_turns(file, files) if file else [] for file in (files.valid, files.test))
    measured = Seen(dialogues_of(valid + test) if files.drop_leaks else ())
    numbers: dict[object, int] = {}

    def dialogues() -> Iterator[Dialogue]:
        """Number them across both files. Logs that the training file also has are read once, with their labels."""
        known: set[int] = set()
        for source in filter(None, (files.train, files.unlabeled)):
            for each in read_dialogues(source, files):
                text = hash(tuple(message.content for message in each.messages))
                if (text not in known or source == files.train) and each.messages not in measured:
                    known |= {text} if source == files.train else set()
                    each = each._replace(id=numbers.setdefault((source, each.id), len(numbers)))
                    yield each if source == files.train else _without_labels(each)

    labelled: list[Turn] = []

    def unlabelled() -> Iterator[Turn]:
        for turn in _turns(dialogues()):
            if _is_labelled(turn):
                labelled.append(turn)
            else:
                yield turn

    logs = draw(unlabelled(), settings.pseudo_label.turns, derive_seed(seed, "turns"))
    if not valid and (labelled or logs):
        among = labelled if sum(map(bool, map(relevant, labelled))) >= 200 else labelled + logs
        held = hold_out(
            sorted({int(turn.dialogue or 0) for turn in among}), files.valid_share, derive_seed(seed, "valid")
        )
        valid = sorted(
            (turn for turn in chain(labelled, logs) if turn.dialogue in held),
            key=lambda turn: (turn.dialogue, turn.position),
        )
        labelled, logs = ([turn for turn in turns if turn.dialogue not in held] for turns in (labelled, logs))
    if not (labelled or logs):
        raise RejoinderError(
            "No turn in which the assistant answers is left to train on, outside the validation and test data."
        )
    labelled = draw(labelled, files.labelled_turns or len(labelled), derive_seed(seed, "labelled"))
    return Logs(passages, labelled, logs, *(to_measure(turns, settings.rag.measured_turns) for turns in (valid, test)))
