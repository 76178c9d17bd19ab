"""Large values and folders that reach workers with no shared disk."""

import io
import tarfile
import uuid
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Generic, TypeVar

from rejoinder.scratch import scratch_folder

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
    """A folder on the driver's machine. On a cluster, each worker unpacks a copy of it."""

    def __init__(self, path: Path, travels: bool = False) -> None:
        self.key, self.path, self._archive = uuid.uuid4().hex, path, None
        if travels:
            archive = io.BytesIO()
            with tarfile.open(fileobj=archive, mode="w", dereference=True) as tar:
                tar.add(path, arcname=".")
            self._archive = Shared(archive.getvalue(), on_ray=True)

    def unpacked(self, lifetime: ExitStack) -> Path:
        if self._archive is None:
            return self.path
        with tarfile.open(fileobj=io.BytesIO(self._archive.get())) as tar:
            tar.extractall(folder := lifetime.enter_context(scratch_folder()), filter="data")
        return folder
