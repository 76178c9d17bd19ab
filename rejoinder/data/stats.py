"""Counts that tell whether a file was read as its owner means it."""

from collections.abc import Iterable

from rejoinder.data.records import Dialogue


def count(dialogues: Iterable[Dialogue]) -> dict[str, int]:
    whole = utterances = turns = queries = 0
    longest_row: dict[int | str, int] = {}  # The rows of one dialogue repeat its history.
    for dialogue in dialogues:
        if dialogue.single_turn:
            longest_row[dialogue.id] = max(longest_row.get(dialogue.id, 0), len(dialogue.messages))
        else:
            whole += 1
            utterances += len(dialogue.messages)
        for turn in dialogue.turns():
            turns += 1
            queries += bool(turn.queries)
    return {
        "dialogues": whole + len(longest_row),
        "utterances": utterances + sum(longest_row.values()),
        "turns": turns,
        "queries": queries,
    }
