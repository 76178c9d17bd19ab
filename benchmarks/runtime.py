"""What Ray costs on one machine, and what a second sampler gives."""

import os
from collections.abc import Iterator
from functools import partial

from benchmarks.bench import Bench, Row, require
from benchmarks.commands import run, write_chat
from benchmarks.ours import BEAMS
from rejoinder.actors.runtime import open_runtime
from rejoinder.actors.settings import ResourceSettings
from rejoinder.actors.worker import Part
from rejoinder.policies.query.producer import QueryProducer
from rejoinder.recipes.semidqg.evaluation import Predictor


def ray(bench: Bench) -> Iterator[Row]:
    """Whole short runs, start-up included, from an empty cache. `--local` gets every core as a thread."""
    labelled = write_chat(bench.scratch / "few.jsonl", (turn.messages[: turn.position + 1] for turn in bench.turns(64)))
    few = write_chat(bench.scratch / "valid.jsonl", (each.messages for each in bench.dialogues(64)))
    runs = {
        "semidqg-cpu": f"model={bench.producer_folder} data.train={labelled} data.valid={labelled} "
        f"data.unlabeled={bench.turns_file} input.query_tokens={min(16, bench.input.query_tokens)} supervised.epochs=1 "
        "supervised.validations=1 pseudo_label.turns=256 reinforce.max_steps=40 reinforce.validations=1 "
        "supervised.min_steps=0 pseudo_label.epochs=1 pseudo_label.threshold=1 pseudo_label.train_ra=true "
        "input.source_tokens=128 reinforce.candidates=6 reinforce.proposals=0 data.unlabeled_in_train=false "
        "data.drop_leaks=false",
        "weasul-cpu": f"data.train={bench.dialogues_file} data.valid={few} data.dialogues=1600 supervised.epochs=1 "
        "user.max_steps=10 weak_supervision.max_steps=40 weak_supervision.validations=1 data.drop_leaks=false",
    }
    for preset, settings in runs.items():
        common = ("train", preset, *settings.split(), "resources.cache_gb=0", "--out")
        threads = f"resources.threads={len(os.sched_getaffinity(0))}"
        local = run(bench.scratch, *common, bench.scratch / f"{preset}-local", "--local", threads).seconds
        on_ray = run(bench.scratch, *common, bench.scratch / f"{preset}-ray").seconds
        yield {"run": preset, "local_seconds": local, "ray_seconds": on_ray, "ratio": local / on_ray}


def samplers(bench: Bench) -> Iterator[Row]:
    turns, seconds, found = bench.turns(512), {}, {}
    for count in (1, 2):
        with open_runtime(ResourceSettings(samplers=count, threads=1, gpus=int(bench.device == "cuda"))) as runtime:
            model = Part(QueryProducer.load, runtime.share_folder(bench.producer_folder), bench.input)
            predict = Predictor(runtime.start_pools("fp32")[0], model)
            predict(turns[:256], 2, "warming up")
            seconds[count], found[count] = bench.time(partial(predict, turns, BEAMS, "beams"))
        require(found[count] == found[1], "candidates")
        yield {"samplers": count, "turns": len(turns), "seconds": seconds[count], "ratio": seconds[1] / seconds[count]}
