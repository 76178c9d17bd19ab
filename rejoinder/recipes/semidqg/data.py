"""The turns that SemiDQG reads."""

from typing import NamedTuple

from rejoinder.data.reading import read_labelled, read_unlabelled
from rejoinder.data.records import Turn
from rejoinder.errors import RejoinderError
from rejoinder.recipes.semidqg.settings import SemiDqgSettings
from rejoinder.seeds import derive_seed


class Data(NamedTuple):
    train: list[Turn]
    valid: list[Turn]
    test: list[Turn]
    unlabelled: list[Turn]
    """In a seeded order, so that each stage's budget is a prefix."""


def read(settings: SemiDqgSettings) -> Data:
    files = settings.data
    train, valid, test = (read_labelled(file) if file else [] for file in (files.train, files.valid, files.test))
    budgets = [stage.turns for stage in (settings.pseudo_label, settings.reinforce) if stage.enabled]
    if not budgets:
        return Data(train, valid, test, [])
    if not files.unlabeled:
        raise RejoinderError(
            "Stages 2 and 3 need conversations. Add data.unlabeled=FILE, "
            "or turn them off with pseudo_label.enabled=false reinforce.enabled=false."
        )
    return Data(train, valid, test, read_unlabelled(files.unlabeled, max(budgets), derive_seed(settings.seed, "turns")))
