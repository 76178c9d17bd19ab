"""The tasks that episodes start from."""

from rejoinder.data.reading import read_dialogues
from rejoinder.data.records import Turn
from rejoinder.data.streams import split_off
from rejoinder.runs.settings import RunSettings
from rejoinder.seeds import derive_seed


def read(settings: RunSettings) -> dict[str, list[Turn]]:
    """Return each record's opening, with its fields, by split."""
    files = settings.data
    sources = {"train": files.training_file, "valid": files.valid, "test": files.test}
    tasks = {
        split: [each.opening() for each in read_dialogues(file, files, awaiting=True)]
        for split, file in sources.items()
        if file
    }
    if "valid" not in tasks:
        tasks["train"], tasks["valid"] = split_off(
            tasks["train"], files.valid_share, derive_seed(settings.seed, "valid")
        )
    return tasks
