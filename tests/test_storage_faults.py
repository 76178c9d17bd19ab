"""Faults that need no Ray: the disk, the lock, memory, bad numbers, and an object store."""

import errno
import logging
import os
import signal
import subprocess
import sys

import numpy as np
import pytest
import torch
from pyarrow import fs

from rejoinder import RejoinderError
from rejoinder.policies.query.producer import QueryProducer
from rejoinder.runs import files, fit
from rejoinder.runs.cache import Cache
from rejoinder.runs.folder import locked
from rejoinder.runs.interrupts import Interrupted
from rejoinder.runs.mirror import Mirror
from tests import toys

STAGE_1 = {"pseudo_label.enabled": False, "reinforce.enabled": False, "supervised.max_steps": 8, "dropout": 0}


def interrupt_at(monkeypatch, task, step):
    """A real SIGINT, in the middle of that step."""
    note = fit._Loop._note

    def interrupted(loop, *arguments):
        if (loop.name, loop.state.position.step) == (task, step):
            os.kill(os.getpid(), signal.SIGINT)
        note(loop, *arguments)

    monkeypatch.setattr(fit._Loop, "_note", interrupted)


def test_resuming_mid_epoch_at_a_boundary_and_with_versions_in_flight(semidqg, tmp_path, monkeypatch):
    overlap = {"overlap.max_staleness": 2, "overlap.publish_every": 2}
    semidqg.train(tmp_path / "whole", overlap)
    for task, step in [("supervised/qp", 17), ("supervised/ra", 24), ("reinforce/qp", 7), ("reinforce/qp", 18)]:
        with monkeypatch.context() as patch, pytest.raises(Interrupted):
            interrupt_at(patch, task, step)
            semidqg.train(tmp_path / "run", overlap)
        assert (
            files.read_arrays(tmp_path / "run/stages" / task / "checkpoint.safetensors")[1]["position"]["step"] == step
        )
    assert semidqg.train(tmp_path / "run", overlap) == files.read_json(tmp_path / "whole/summary.json")
    assert toys.same_run(tmp_path / "run", tmp_path / "whole")


def test_muons_momentum_is_resumed(semidqg, tmp_path, monkeypatch):
    muon = STAGE_1 | {"supervised.optimizer": "muon"}
    semidqg.train(tmp_path / "whole", muon)
    with monkeypatch.context() as patch, pytest.raises(Interrupted):
        interrupt_at(patch, "supervised/qp", 3)
        semidqg.train(tmp_path / "run", muon)
    semidqg.train(tmp_path / "run", muon)
    assert toys.same_run(tmp_path / "run", tmp_path / "whole")


def test_a_full_disk_leaves_the_last_checkpoint_whole(semidqg, tmp_path, monkeypatch):
    save, saves = files.save_file, []

    def fill(arrays, path, metadata):
        saves.append(path)
        if len(saves) < 3:
            return save(arrays, path, metadata)
        path.write_bytes(b"half a file")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch, pytest.raises(RejoinderError, match="No space left"):
        patch.setattr(files, "save_file", fill)
        semidqg.train(tmp_path / "run", {"resources.checkpoint_seconds": 0})
    assert files.read_arrays(tmp_path / "run/stages/supervised/qp/checkpoint.safetensors")[1]["position"]["step"] == 2
    semidqg.train(tmp_path / "run")
    assert toys.same_run(tmp_path / "run", semidqg.run)


def test_a_kill_during_a_save_leaves_the_old_file_and_no_lock(tmp_path):
    files.write_arrays(tmp_path / "state", {"a": np.ones(3)}, "old")
    code = f"""
import pathlib, time
from rejoinder.runs import files, folder
here = pathlib.Path({str(tmp_path)!r})
with folder.locked(here), files.replacing(here / "state") as draft:
    draft.write_text("half a file"); print(flush=True); time.sleep(60)
"""
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        with pytest.raises(RejoinderError, match="Another run"), locked(tmp_path):
            pass
        writer.kill()
    with locked(tmp_path):
        assert files.read_arrays(tmp_path / "state")[1] == "old"
        files.write_arrays(tmp_path / "state", {"a": np.ones(3)}, "new")
    assert [file.name for file in tmp_path.iterdir() if file.name != ".lock"] == ["state"]


def test_out_of_memory_halves_the_micro_batch_and_keeps_the_batch(semidqg, tmp_path, monkeypatch):
    semidqg.train(tmp_path / "whole", STAGE_1)
    score, limit, sizes = QueryProducer.score, 5, []

    def small_memory(model, states, *rest):
        if len(states) > limit:
            raise torch.OutOfMemoryError
        sizes.append(len(states))
        return score(model, states, *rest)

    monkeypatch.setattr(QueryProducer, "score", small_memory)
    semidqg.train(tmp_path / "halved", STAGE_1)
    assert max(sizes) <= 5
    torch.testing.assert_close(*(toys.final_weights(tmp_path / run) for run in ("halved", "whole")), atol=1e-3, rtol=0)
    limit = 0
    with pytest.raises(RejoinderError, match="single example"):
        semidqg.train(tmp_path / "hopeless", STAGE_1)


def test_a_non_finite_loss_is_never_applied_and_stops_the_run_if_it_lasts(semidqg, tmp_path, monkeypatch):
    score, factors = QueryProducer.score, [1, torch.nan, torch.inf]
    monkeypatch.setattr(
        QueryProducer, "score", lambda *arguments: score(*arguments) * (factors.pop(0) if factors else 1)
    )
    semidqg.train(tmp_path / "brief", STAGE_1)
    assert all(np.isfinite(array).all() for array in toys.final_weights(tmp_path / "brief").values())
    factors += [torch.nan] * 5
    with pytest.raises(RejoinderError, match=r"supervised/qp, step 5: loss.* not finite"):
        semidqg.train(tmp_path / "lasting", STAGE_1)


def test_the_cache_drops_what_was_used_longest_ago(tmp_path):
    (task := tmp_path / "task").mkdir()
    (task / "file").write_bytes(bytes(1000))
    files.write_json(task / "result.json", {"result": {}})
    cache = Cache(limit_gb=2500 / 1e9)
    for age, key in enumerate("ab"):
        cache.store(key, task)
        os.utime(cache.root / key, (age, age))
    assert cache.fetch("a", tmp_path / "used")
    cache.store("c", task)
    assert sorted(entry.name for entry in cache.root.iterdir()) == ["a", "c"]


def test_a_later_format_is_refused_by_name(tmp_path):
    with pytest.raises(RejoinderError, match="later Rejoinder"):
        files.check_format({"format": files.FORMAT + 1}, tmp_path)


def test_a_file_too_large_to_move_is_sent_once_and_half_of_one_never_passes(tmp_path, monkeypatch):
    monkeypatch.setattr("rejoinder.runs.mirror._LARGEST_MOVE", 3)
    mirror = Mirror((remote := tmp_path / "remote").as_uri())
    mirror.folder.mkdir(parents=True)
    for content in (b"first", b"second"):
        (mirror.folder / "checkpoint.safetensors").write_bytes(content)
        mirror.push()
    (sent,) = remote.iterdir()
    assert sent.name.endswith("-of-6-bytes")
    (remote / f"checkpoint.safetensors.{'9' * 20}-of-6-bytes").write_bytes(b"thi")
    (again := Mirror(remote.as_uri())).pull()
    assert (again.folder / "checkpoint.safetensors").read_bytes() == b"second"
    (again.folder / "checkpoint.safetensors").unlink()
    again.push()
    assert not list(remote.iterdir())


def test_s3_output_and_resume(semidqg, tmp_path, monkeypatch, caplog, s3_address):
    with monkeypatch.context() as patch, pytest.raises(Interrupted):
        interrupt_at(patch, "reinforce/qp", 7)
        semidqg.train(s3_address)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "another machine"))
    with caplog.at_level(logging.INFO, "rejoinder"):
        semidqg.train(s3_address)
    assert "reinforce/qp: resuming from step 7" in caplog.messages
    (fetched := tmp_path / "fetched").mkdir()
    system, root = fs.FileSystem.from_uri(s3_address)
    fs.copy_files(root, str(fetched), source_filesystem=system)
    assert toys.same_run(fetched, semidqg.run)
    assert not list(fetched.rglob("checkpoint*"))
