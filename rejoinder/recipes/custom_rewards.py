"""The user's reward, from their disk to the reward actors."""

from pathlib import Path
from typing import TYPE_CHECKING

from rejoinder.data.files import File, digest
from rejoinder.errors import RejoinderError
from rejoinder.recipes.pretrained import folder_digest
from rejoinder.rewards.settings import CustomRewardSettings
from rejoinder.runs.cache import UNHASHED
from rejoinder.user_code import CODE, DATA, with_imports

if TYPE_CHECKING:
    from rejoinder.actors.sharing import SharedReward
    from rejoinder.runs.job import Job


def _existing(name: str) -> Path:
    if not (path := Path(name).expanduser()).exists():
        raise RejoinderError(f"{name}: no such file.")
    return path.absolute()


def reward_digests(settings: CustomRewardSettings) -> dict[str, str]:
    """By setting. They decide what a run may resume with."""
    if not settings.function:
        return {}
    file, _, name = settings.function.rpartition(":")
    code = digest([File(file, str(each)) for each in with_imports(_existing(file))])
    digests = {"custom_reward.function": f"{code}:{name}"}
    if settings.data:
        path = _existing(settings.data)
        digests["custom_reward.data"] = (
            folder_digest(path) if path.is_dir() else digest([File(settings.data, str(path))])
        )
    return digests


def share_reward(job: "Job", folder: Path) -> "SharedReward | None":
    """`folder` is made, and must outlive the actors."""
    from rejoinder.actors.sharing import SharedReward

    settings = job.run.settings.custom_reward
    if not settings.function:
        return None
    (folder / DATA).mkdir(parents=True)
    for source in with_imports(file := _existing(settings.function.rpartition(":")[0])):
        (copy := folder / CODE / source.relative_to(file.parent)).parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(source.read_bytes())
    if settings.data:
        (folder / DATA / (path := _existing(settings.data)).name).symlink_to(path)
    return SharedReward(job.runtime.share_folder(folder), settings, UNHASHED)
