"""The three corpora of the WeaSuL paper, which are plain text."""

import re
from collections.abc import Callable, Iterable, Iterator

from rejoinder.data.containers import Record
from rejoinder.data.formats.fields import alternating, text
from rejoinder.data.records import Dialogue, Message, one_line
from rejoinder.data.settings import ReadSettings

END_OF_UTTERANCE = "__eou__"
_NUMBERED = re.compile(r"\d+ ")


def filled(lines: Iterable[Record], _: ReadSettings) -> Iterator[Record]:
    return (line for line in lines if line.value)


def dailydialog(line: str, _: ReadSettings) -> Dialogue:
    if not line.lower().endswith(END_OF_UTTERANCE):
        raise ValueError("every utterance must be followed by __eou__")
    # The corpus spells the same contraction both as "I'm" and as "I ’ m".
    texts = re.split(f"(?i){END_OF_UTTERANCE}", line.replace(" ’ ", "'"))[:-1]
    return Dialogue(None, "", tuple(alternating([text(each, "an utterance") for each in texts])))


def _blocks(lines: Iterable[Record], starts: Callable[[str], bool]) -> Iterator[Record]:
    """Yield blocks of lines. Each block's value is the list of its lines, or the first fault among them."""

    def joined(block: list[Record]) -> Record:
        faults = (line for line in block if isinstance(line.value, ValueError))
        return next(faults, Record(block[0].place, [line.value for line in block]))

    block: list[Record] = []
    for line in lines:
        if block and isinstance(line.value, str) and starts(line.value):
            yield joined(block)
            block = []
        if line.value:
            block.append(line)
    if block:
        yield joined(block)


def by_number(lines: Iterable[Record], _: ReadSettings) -> Iterator[Record]:
    def checked(line: Record) -> Record:
        bad = isinstance(line.value, str) and line.value and not _NUMBERED.match(line.value)
        return Record(line.place, ValueError("a PersonaChat line starts with its number")) if bad else line

    return _blocks(map(checked, lines), lambda line: line.startswith("1 "))


def by_blank_line(lines: Iterable[Record], _: ReadSettings) -> Iterator[Record]:
    return _blocks(lines, lambda line: not line)


def personachat(lines: list[str], _: ReadSettings) -> Dialogue:
    """The assistant's persona is the context. Its partner's is the field `persona`, which only the user is told."""
    persona, partners, messages = [], [], []
    for line in lines:
        number, said = line.split(" ", 1)
        if said.lower().startswith("your persona:"):
            persona.append(said.partition(":")[2])
        elif said.lower().startswith("partner's persona:"):
            partners.append(said.partition(":")[2])
        else:
            partner, tab, rest = said.partition("\t")
            if not tab:
                raise ValueError(f"in the dialogue that starts here, line {number} has no tab before its reply")
            messages += [Message("user", text(partner, "a turn"))] * (partner.strip().upper() != "__SILENCE__")
            messages.append(Message("assistant", text(rest.split("\t")[0], "a reply")))
    own, other = (one_line(text(" ".join(each), "the persona")) for each in (persona, partners))
    return Dialogue(None, own, tuple(messages), extra={"persona": other} if other else None)


def gutenberg(lines: list[str], _: ReadSettings) -> Dialogue:
    return Dialogue(None, "", tuple(alternating([text(line, "an utterance") for line in lines])))
