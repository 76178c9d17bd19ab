"""Large values and folders that reach workers with no shared disk."""

import io
import tarfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, TypeVar

from rejoinder.data.records import Turn
from rejoinder.rewards.custom import CustomReward
from rejoinder.rewards.interface import Reward
from rejoinder.rewards.settings import CustomRewardSettings
from rejoinder.scratch import scratch_folder
from rejoinder.user_code import UserCode

T = TypeVar("T")


class Shared(Generic[T]):
    """One copy in Ray's object store, released with its last handle. Without Ray, the value itself."""

    def __init__(self, value: T, on_ray: bool) -> None:
        self.on_ray = on_ray
        self._held: Any = value
        if on_ray:
            import ray

            self._held = ray.put(value)

    def get(self) -> T:
        if not self.on_ray:
            return self._held
        import ray

        return ray.get(self._held)


class SharedFolder:
    """A folder on the driver's machine. On a cluster, each worker unpacks a copy for as long as it loads from it."""

    def __init__(self, path: Path, travels: bool = False) -> None:
        self._path, self._archive = path, None
        if travels:
            archive = io.BytesIO()
            with tarfile.open(fileobj=archive, mode="w", dereference=True) as tar:
                tar.add(path, arcname=".")
            self._archive = Shared(archive.getvalue(), on_ray=True)

    @contextmanager
    def open(self) -> Iterator[Path]:
        if self._archive is None:
            yield self._path
            return
        with scratch_folder() as folder:
            with tarfile.open(fileobj=io.BytesIO(self._archive.get())) as tar:
                tar.extractall(folder, filter="data")
            yield folder


class SharedReward:
    """A user's reward. Each actor loads it at its first call, and keeps its files for as long as it lives."""

    def __init__(self, folder: SharedFolder, settings: CustomRewardSettings, key: Any) -> None:
        self.folder, self.settings, self.key = folder, settings, key

    @cached_property
    def loaded(self) -> Reward[Turn, str]:
        self._files = ExitStack()
        return CustomReward(
            UserCode(self._files.enter_context(self.folder.open()), "reward", str(self.settings.function))
        )
