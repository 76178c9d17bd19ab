import json
import shutil
from pathlib import Path

import pytest

from rejoinder import RejoinderError
from rejoinder.data.records import Message, Turn
from rejoinder.rewards.custom import CustomReward
from rejoinder.runs.files import read_json
from rejoinder.user_code import CODE, UserCode
from tests import toys

EXAMPLES = Path(__file__).parents[1] / "examples"
TURN = Turn(0, 1, "Be brief.", (Message("user", "Tea?"), Message("assistant", "Yes.", extra={"b": 2})), {"a": 1})


def reward_of(folder, code):
    (folder / CODE).mkdir()
    (folder / CODE / "mine.py").write_text(code)
    reward = CustomReward(UserCode("reward", "mine.py:reward", folder))
    return lambda turns, texts: reward(
        [toys.one_step(t, *toys.spoken(*each)) for t, each in zip(turns, texts, strict=True)]
    )


def test_a_reward_gets_an_entry_for_each_candidate(tmp_path):
    code = """
def reward(histories, candidates, fields):
    assert histories == [[{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Tea?"}]] * 3
    assert fields == [{"a": 1, "b": 2, "response": "Yes."}] * 3
    return map(len, candidates)
"""
    assert reward_of(tmp_path, code)([TURN, TURN], [["a", "bb"], ["ccc"]]) == [[1], [2], [3]]


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("reward = lambda *_: [1, float('nan')]", "gave nan for the candidate 'b'"),
        ("reward = lambda *_: [1]", "gave 1 numbers for 2 candidates"),
        ("def reward(*_):\n    return 1 / 0", "failed at line 2: ZeroDivisionError"),
        ("import sys\nreward = lambda *_: sys.exit()", "failed at line 2: SystemExit"),
        ("reward = lambda *_: {0: 0.5, 1: 0.7}", "failed: TypeError: it returned a dict"),
        ("rewards = 1", "failed: AttributeError"),
    ],
)
def test_a_faulty_reward_is_named(tmp_path, code, cause):
    with pytest.raises(RejoinderError, match=f"mine.py:reward {cause}"):
        reward_of(tmp_path, code)([TURN], [["a", "b"]])


def test_a_faulty_reward_stops_a_run_before_it_trains(toy, write, tmp_path):
    with pytest.raises(RejoinderError, match="gave 0 numbers"):
        toy.train(tmp_path / "run", {"custom_reward.function": write("f = lambda *_: []", "mine.py") + ":f"})
    assert not (tmp_path / "run/stages").exists()


def test_the_retrieval_example_rises_and_a_changed_reward_cannot_resume(semidqg, write, tmp_path):
    code = shutil.copy(EXAMPLES / "retrieval_reward.py", tmp_path)
    pages = write([{"title": topic} for topic in toys.TOPICS])
    changes = {
        "custom_reward": {"function": f"{code}:Retrieval", "data": pages, "weight": 1},
        "pseudo_label.enabled": False,
    }
    changes |= {
        "reinforce": {"search": "beam", "candidates": 6, "epochs": 10, "learning_rate": 3e-3, "update": "expectation"}
    }
    valid = semidqg.train(tmp_path / "run", changes | {"overlap.chunk_size": 32})["stages"]["reinforce"]["valid"]
    assert valid["custom_reward"] > valid["custom_reward_before"] + 0.2
    Path(code).write_text(Path(code).read_text().replace("RESULTS = 5", "RESULTS = 1"))
    with pytest.raises(RejoinderError, match=r"custom_reward\.function: the contents"):
        semidqg.train(tmp_path / "run", changes | {"overlap.chunk_size": 32})


def test_an_agent_follows_a_reward_that_reads_its_records(weasul, write, tmp_path):
    code = "f = lambda _, replies, fields: [own['wanted'] in reply for reply, own in zip(replies, fields)]"
    changes = {"custom_reward": {"function": write(code, "mine.py") + ":f", "weight": 0.9}, "supervised.epochs": 6}
    records = [
        json.loads(line) | {"wanted": "ok"} for line in Path(weasul.settings["data.train"]).read_text().splitlines()
    ]
    changes |= {"data": {"train": write(records), "valid": None, "valid_share": 0.3, "test": None}}
    stages = weasul.train(tmp_path / "run", changes)["stages"]
    assert stages["weak_supervision"]["valid"]["custom_reward"] > 2 * stages["supervised"]["valid"]["custom_reward"] > 0


def test_a_reward_that_does_not_return_is_named_with_its_line(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("rejoinder.user_code._SECONDS_BETWEEN_NOTICES", 0.02)
    reward_of(tmp_path, "import time\ndef reward(*_):\n    time.sleep(0.3)\n    return [1]")([TURN], [["a"]])
    assert "The reward mine.py:reward is still running at line 3." in caplog.messages


def test_a_reward_imports_the_files_beside_it_and_is_never_served_from_the_cache(semidqg, write, tmp_path, monkeypatch):
    (tmp_path / "scales").mkdir()
    write("from scales.size import SIZE", "helper.py")
    code = "import helper, os\nf = lambda _, queries, __: [helper.SIZE + int(os.environ['MORE'])] * len(queries)"
    changes = toys.BRIEF | {"custom_reward.function": write(code, "mine.py") + ":f", "resources.cache_gb": 1}
    for out, size, more in (("first", 1, 0), ("edited", 2, 0), ("unhashed", 2, 5)):
        write(f"SIZE = {size}", "scales/size.py")
        monkeypatch.setenv("MORE", str(more))
        semidqg.train(tmp_path / out, changes)
        valid = read_json(tmp_path / out / "stages/reinforce/qp/result.json")["result"]["valid"]
        assert valid["custom_reward"] == size + more
    with pytest.raises(RejoinderError, match=r"custom_reward\.function: the contents"):
        semidqg.train(tmp_path / "first", changes)
