"""A `rejoinder` command that a test watches and disturbs. Only its own descendants are ever signalled."""

import subprocess
from contextlib import suppress

import psutil

from tests.conftest import COMMAND


class Watched(subprocess.Popen):
    def __init__(self, *arguments):
        super().__init__([*COMMAND, *map(str, arguments)], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        self.log = ""

    def until(self, text):
        for line in self.stdout:
            self.log += line
            if text in line:
                return
        raise AssertionError(f"The command ended before it said {text!r}:\n{self.log}")

    def finish(self):
        self.log += self.stdout.read()
        return self.wait()

    def family(self, title=""):
        """Its descendants. Ray puts an actor's class in its process's title."""
        found = []
        with suppress(psutil.Error):
            for process in psutil.Process(self.pid).children(recursive=True):
                with suppress(psutil.Error):
                    found += [process] * " ".join(process.cmdline()).startswith(title)
        return found

    def __exit__(self, *error):
        self.kill()
        super().__exit__(*error)


def survivors(processes, seconds=20):
    for _ in range(seconds * 5):
        alive = []
        for process in processes:
            with suppress(psutil.Error):
                alive += [process] * (process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
        if not alive:
            break
        psutil.wait_procs(alive, timeout=0.2)
    return alive
