"""An assistant's records: logs to learn from, which are also the tasks that episodes start from."""

from operator import attrgetter

from rejoinder.data.leaks import Seen
from rejoinder.data.reading import read_dialogues
from rejoinder.data.records import Dialogue, Turn
from rejoinder.data.settings import ReadSettings
from rejoinder.data.streams import split_off
from rejoinder.runs.settings import RunSettings
from rejoinder.seeds import derive_seed

Data = dict[str, list[Dialogue]]


def read_records(file: str, how: ReadSettings) -> list[Dialogue]:
    return list(read_dialogues(file, how, awaiting=True))


def as_task(record: Dialogue) -> Turn:
    """Return the record's opening. The agent never reads the logged messages after it, but a reward may."""
    return record.opening()._replace(messages=record.messages)


def has_reply(record: Dialogue) -> bool:
    return any(each.role == "assistant" and each.learned for each in record.messages)


def user_answers(record: Dialogue) -> bool:
    """Return whether the user says more after the opening."""
    return any(each.role == "user" for each in record.messages[record.opening().position :])


def read(settings: RunSettings) -> Data:
    files = settings.data
    sources = {"train": files.training_file, "valid": files.valid, "test": files.test}
    data = {split: read_records(file, files) for split, file in sources.items() if file}
    if files.drop_leaks:  # Tasks that open alike may still differ in their fields, so only logs count as leaks.
        seen = Seen(each.messages for each in data["train"] if has_reply(each))
        for split in data.keys() - {"train"}:
            data[split] = seen.fresh(data[split], attrgetter("messages"), split, "dialogue")
    if "valid" not in data:
        data["train"], data["valid"] = split_off(data["train"], files.valid_share, derive_seed(settings.seed, "valid"))
    return data
