"""A sweep's folder, on this disk or at an address that pyarrow opens."""

from pathlib import Path
from urllib.parse import urlsplit

from pyarrow import fs

from rejoinder.runs.files import replacing
from rejoinder.runs.mirror import reported


class Storage:
    def __init__(self, out: str) -> None:
        self.local = None if "://" in out else Path(out).expanduser().resolve()
        self.out = str(self.local or out)
        with reported(out):
            self.system, self.root = fs.FileSystem.from_uri(self.out)

    def address(self, name: str) -> str:
        if self.local:
            return str(self.local / name)
        parts = urlsplit(self.out)
        return f"{parts.scheme}://{parts.netloc}{parts.path.rstrip('/')}/{name}" + (parts.query and f"?{parts.query}")

    def names(self, folder: str = "") -> list[str]:
        with reported(self.out):
            entries = self.system.get_file_info(fs.FileSelector(f"{self.root}/{folder}", allow_not_found=True))
        return [entry.base_name for entry in entries if not entry.base_name.startswith(".")]

    def read(self, name: str) -> bytes:
        with reported(self.out), self.system.open_input_stream(f"{self.root}/{name}") as stream:
            return stream.read()

    def write(self, name: str, content: bytes) -> None:
        if self.local:
            with replacing(self.local / name) as draft:
                draft.write_bytes(content)
        else:
            with reported(self.out), self.system.open_output_stream(f"{self.root}/{name}") as stream:
                stream.write(content)
