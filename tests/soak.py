"""A 1,000-step run that is killed 20 times at random, against one that is left alone and watched.

.venv/bin/python -m tests.soak [semidqg|weasul] [SEED]
"""

import random
import re
import sys
import tempfile
import time
from pathlib import Path

import psutil
import ray
import yaml
from ray._private.internal_api import get_memory_info_reply, get_state_from_address

from rejoinder.actors.runtime import open_runtime
from rejoinder.recipes.catalogue import load_settings
from rejoinder.recipes.training import execute
from rejoinder.runs.files import read_json
from tests import toys
from tests.processes import Watched

STEPS, KILLS, VALIDATIONS = 1000, 20, 50
RECIPES = {
    "semidqg": (toys.semidqg_settings, "reinforce", ["ray::Sampler", "ray::RewardActor"]),
    "weasul": (toys.weasul_settings, "weak_supervision", ["ray::Sampler", "ray::RewardActor"]),
}


def watch(file, out, stage):
    """Memory, the object store and the disk at each validation, in MB. Logs and rollouts are meant to grow."""
    settings, readings = load_settings(str(file), {}), []

    def observe(task, *_):
        if task.startswith(stage):
            driver = psutil.Process()
            store = get_memory_info_reply(get_state_from_address(ray.get_runtime_context().gcs_address)).store_stats
            state = [path for path in out.rglob("*") if not re.search("events|rollouts", str(path))]
            readings.append(
                {
                    "memory": sum(each.memory_full_info().pss for each in (driver, *driver.children(recursive=True)))
                    / 1e6,
                    "object store": store.object_store_bytes_used / 1e6,
                    "disk": sum(path.stat().st_size for path in state) / 1e6,
                }
            )

    execute(settings, str(out), lambda: open_runtime(settings.resources), observe)
    fifth = len(readings) // 5
    for name in readings[0]:
        early, late = (
            max(reading[name] for reading in part) for part in (readings[fifth : 2 * fifth], readings[-fifth:])
        )
        print(f"{name}: at most {early:,.1f} MB over steps 200-400, and {late:,.1f} MB over steps 800-1,000")
        assert late <= 1.1 * early + 0.5, f"The {name} grows."


def disturb(file, out, stage, titles, rng):
    moments, run = sorted(rng.sample(range(1, VALIDATIONS - 3), KILLS)), None
    try:
        for moment in moments:
            run = run or Watched("train", file, "--out", out)
            while (
                not (steps := re.findall(rf"{stage}/\w+, step (\d+)", run.log))
                or int(steps[-1]) < moment * STEPS / VALIDATIONS
            ):
                run.until(f"{stage}/")
            time.sleep(rng.random() / 4)
            title = rng.choice([*titles, *titles, "driver"])
            victims = run.family(title)
            print(f"after step {steps[-1]}: kill -9 {title if victims else 'driver'}", flush=True)
            if victims:
                rng.choice(victims).kill()
            else:
                run.__exit__(None, None, None)
                run = None
        run = run or Watched("train", file, "--out", out)
        assert run.finish() == 0, run.log
    finally:
        if run:
            run.kill()


def main(work, recipe="semidqg", seed="0"):
    make, stage, titles = RECIPES[recipe]
    length = {f"{stage}.epochs": STEPS, f"{stage}.max_steps": STEPS, f"{stage}.validations": VALIDATIONS}
    (file := work / "settings.yaml").write_text(
        yaml.safe_dump(make(work) | length | {"resources.checkpoint_seconds": 1})
    )
    watch(file, work / "calm", stage)
    disturb(file, work / "killed", stage, titles, random.Random(int(seed)))
    calm, killed = (
        read_json(next((work / run / "stages" / stage).glob("*/rollouts")).with_name("result.json"))
        for run in ("calm", "killed")
    )
    assert calm["result"] == killed["result"] and toys.same_run(work / "calm", work / "killed")
    print(f"After {KILLS} kills, the weights and all {VALIDATIONS} validations equal the undisturbed run's.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder), *sys.argv[1:])
