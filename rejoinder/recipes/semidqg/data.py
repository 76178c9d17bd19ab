"""The turns that SemiDQG reads."""

from collections.abc import Iterable
from itertools import chain
from typing import NamedTuple

from rejoinder.data.leaks import Seen
from rejoinder.data.reading import read_dialogues, read_labelled, unlabelled_turns
from rejoinder.data.records import Turn, dialogues_of
from rejoinder.data.streams import draw, hold_out
from rejoinder.errors import RejoinderError
from rejoinder.extras import require_papers
from rejoinder.recipes.semidqg.rag.data import Logs, read_logs
from rejoinder.recipes.semidqg.settings import SemiDqgSettings
from rejoinder.seeds import derive_seed


class Data(NamedTuple):
    train: list[Turn]
    valid: list[Turn]
    test: list[Turn]
    unlabelled: list[Turn]
    """In a seeded order, so that each stage's budget is a prefix."""

    @property
    def abstains(self) -> bool:
        """Whether some training turn needs no search, so that an empty query means something."""
        return not all(turn.queries for turn in self.train)


def read(settings: SemiDqgSettings) -> Data | Logs:
    if settings.rag.enabled:
        return read_logs(settings)
    if settings.pseudo_label.similarity == "rouge":
        require_papers("pseudo_label.similarity=rouge")
    files = settings.data
    source = files.training_file
    train, valid, test = (read_labelled(file, files) if file else [] for file in (source, files.valid, files.test))
    held = set()
    if not valid:
        held = hold_out((turn.dialogue for turn in train), files.valid_share, derive_seed(settings.seed, "valid"))
        train, valid = ([turn for turn in train if (turn.dialogue in held) == side] for side in (False, True))
    held_out = Seen(dialogues_of(valid + test) if files.drop_leaks else ())
    if files.drop_leaks:
        seen = Seen(dialogues_of(train))
        valid = seen.fresh(valid, lambda turn: turn.messages, "valid", "turn")
        test = seen.fresh(test, lambda turn: turn.messages, "test", "turn")
    if files.labelled_turns:
        if files.labelled_turns > len(train):
            raise RejoinderError(f"data.labelled_turns is over the {len(train):,} that there are to train on.")
        train = draw(train, files.labelled_turns, derive_seed(settings.seed, "labelled"))
    budgets = [stage.turns for stage in (settings.pseudo_label, settings.reinforce) if stage.enabled]
    if not budgets:
        return Data(train, valid, test, [])

    def unseen(source: str, again: bool = False) -> Iterable[Turn]:
        dialogues = (each for each in read_dialogues(source, files, again) if each.messages not in held_out)
        turns = unlabelled_turns(dialogues, keep_skips=bool(settings.input.earlier_skips))
        return (turn for turn in turns if (*turn.history(1), turn.messages[turn.position]) not in held_out)

    pool = unseen(files.unlabeled) if files.unlabeled else ()
    if files.unlabeled_in_train or not files.unlabeled:
        used = {(turn.dialogue, turn.position) for turn in train}
        turns = unseen(source, again=True)
        pool = chain(pool, (t for t in turns if t.dialogue not in held and (t.dialogue, t.position) not in used))
    if not (unlabelled := draw(pool, max(budgets), derive_seed(settings.seed, "turns"))):
        raise RejoinderError(
            "Stages 2 and 3 need assistant turns with no label, outside the validation and test data. "
            "Add data.unlabeled=FILE, "
            "or turn them off with pseudo_label.enabled=false reinforce.enabled=false."
        )
    return Data(train, valid, test, unlabelled)
