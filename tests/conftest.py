import json
import logging
import os
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple

import pytest
import yaml
from hypothesis import settings
from typer.testing import CliRunner

import rejoinder
from rejoinder.actors.cluster import connect
from rejoinder.cli import app
from rejoinder.runs.files import read_json, write_json
from rejoinder.search.wikipedia import RETRY
from tests import toys

os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")  # No report; loopback only.
settings.register_profile("quick", max_examples=30, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")

COMMAND = [sys.executable, "-m", "rejoinder"]


class Toy(NamedTuple):
    """A recipe's toy settings, and an undisturbed `--local` run of them."""

    file: Path
    settings: dict
    run: Path

    @property
    def stages(self):
        return json.loads((self.run / "summary.json").read_text())["stages"]

    @property
    def last_task(self):
        return "reinforce/qp" if self.settings["recipe"] == "semidqg" else "weak_supervision/agent"

    def up_to_the_last_task(self, out):
        """Copy the run as it stood before its last stage."""
        shutil.copytree(self.run, out, ignore=shutil.ignore_patterns("model", self.last_task.split("/")[0]))
        write_json(out / "summary.json", read_json(out / "summary.json") | {"finished": False})
        return out

    def train(self, out, changes=None, local=True, **options):
        return rejoinder.train(self.file, changes, out=out, local=local, **options)


def _toy(folder, make):
    toy = Toy(folder / "settings.yaml", make(folder), folder / "run")
    toy.file.write_text(yaml.safe_dump(toy.settings))
    toy.train(toy.run)
    return toy


@pytest.fixture(scope="session")
def semidqg(tmp_path_factory):
    return _toy(tmp_path_factory.mktemp("semidqg"), toys.semidqg_settings)


@pytest.fixture(scope="session")
def weasul(tmp_path_factory):
    return _toy(tmp_path_factory.mktemp("weasul"), toys.weasul_settings)


@pytest.fixture(scope="session")
def rag(tmp_path_factory):
    return _toy(tmp_path_factory.mktemp("rag"), toys.rag_settings)


@pytest.fixture(params=["semidqg", "weasul"])
def toy(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(autouse=True)
def private_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture(autouse=True)
def ordinary_logging(monkeypatch):
    """A command that runs in this process takes over the package's logger."""
    monkeypatch.setattr(logging.getLogger("rejoinder"), "handlers", [])
    monkeypatch.setattr(logging.getLogger("rejoinder"), "propagate", True)
    logging.getLogger("rejoinder").setLevel(logging.NOTSET)


def output(*arguments, **options):
    """Of a command that runs in this process."""
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False, **options)
    assert result.exit_code == 0, result.stderr
    return result.stdout


def lines(*arguments):
    return [json.loads(line) for line in output(*arguments).splitlines()]


@pytest.fixture
def write(tmp_path):
    def write(content, name="data"):
        if isinstance(content, list):
            content = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in content)
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return str(tmp_path / name)

    return write


@pytest.fixture
def serve(monkeypatch):
    """Starts a JSON server on loopback, given a function from a request to a status and an answer."""
    monkeypatch.setattr("rejoinder.search.wikipedia.RETRY", RETRY.new(backoff_factor=0))
    monkeypatch.setattr("openai._base_client.INITIAL_RETRY_DELAY", 0.001)
    monkeypatch.setattr("openai._base_client.MAX_RETRY_DELAY", 0.01)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    servers = []

    def serve(answer):
        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                status, value = answer(self)
                self.send_response(status)
                self.send_header("Content-Type", "application/json")
                self.end_headers()
                self.wfile.write(json.dumps(value).encode())

            do_POST = do_GET

            def log_message(self, *_):
                pass

        servers.append(server := ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        return f"http://127.0.0.1:{server.server_port}"

    yield serve
    for server in servers:
        server.shutdown()
        server.server_close()


def command(*arguments, **options):
    return subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=400, **options)


@pytest.fixture
def s3_address(monkeypatch, tmp_path):
    """An S3 server on loopback, with its own credentials, so that no client looks for any elsewhere."""
    from moto.server import ThreadedMotoServer
    from pyarrow import fs

    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    endpoint = "{}:{}".format(*server.get_host_and_port())
    for name, value in {"ACCESS_KEY_ID": "test", "SECRET_ACCESS_KEY": "test", "EC2_METADATA_DISABLED": "true"}.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    options = f"endpoint_override={endpoint}&scheme=http&region=us-east-1"
    fs.FileSystem.from_uri(f"s3://runs?{options}&allow_bucket_creation=true")[0].create_dir("runs")
    yield f"s3://runs/{tmp_path.name}?{options}"
    server.stop()


@pytest.fixture
def ray_session():
    with connect(None):
        yield
