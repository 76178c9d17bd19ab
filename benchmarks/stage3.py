"""One step of Stage 3 on 32 turns with 10 beams, and the beams alone."""

from collections.abc import Iterator, Sequence
from functools import partial
from statistics import fmean

import numpy as np
from transformers import AutoTokenizer

from benchmarks.bench import Bench, Row, require
from benchmarks.ours import BEAMS, SEED, Ours
from benchmarks.stage3_peers import Assembly, Beams, PapersWay
from rejoinder.data.records import Turn
from rejoinder.policies.episodes import Groups, outputs_of
from rejoinder.policies.query.input import QueryInput

_STEP_TURNS, _BEAM_TURNS = 32, 128


def source_texts(bench: Bench, turns: Sequence[Turn], with_response: bool = False) -> list[str]:
    """The peers are given their inputs ready formatted. Ours are formatted on the clock."""
    formatter = QueryInput(AutoTokenizer.from_pretrained(bench.producer_folder), bench.input)
    return [source.text for source in formatter.sources(turns, with_response)]


def _peers(bench: Bench) -> tuple[PapersWay, Assembly]:
    common = (bench.producer_folder, bench.device, bench.input.query_tokens)
    return PapersWay(*common), Assembly(*common, bench.threads, bench.scratch)


def _same(ours: Groups, theirs: Beams) -> float:
    """The share of turns with the same candidates in the same order."""
    pairs = zip(ours, theirs, strict=True)
    return fmean([each.tokens for each in outputs_of(turn)] == [output for output, _ in group] for turn, group in pairs)


def _our_step(bench: Bench, turns: Sequence[Turn], precision: str) -> tuple[Row, Groups]:
    """Our beams include publishing new weights and loading them, as in training."""
    ours = Ours(bench, precision, precision)
    ours.warm_up(turns[:2])
    beams, sampled = bench.time(lambda: ours.beams(turns, ours.publish()))
    scoring, scored = bench.time(lambda: ours.score(sampled))
    update, norm = bench.time(lambda: ours.update(scored))
    times = {"beams": beams, "scoring": scoring, "update": update, "seconds": beams + scoring + update}
    return {"way": f"Rejoinder, {precision}", **times, "gradient_norm": norm}, scored


def stage3(bench: Bench) -> Iterator[Row]:
    turns = bench.turns(_STEP_TURNS)
    histories, with_responses = source_texts(bench, turns), source_texts(bench, turns, with_response=True)
    uniforms = np.random.default_rng(SEED).random(len(turns)).tolist()
    ours, sampled = _our_step(bench, turns, "fp32")
    yield ours
    yield _our_step(bench, turns, "bf16")[0]
    paper, assembly = _peers(bench)
    for name, peer in {"the paper's way": paper, "the best assembly": assembly}.items():
        few = peer.beams(histories[:2], BEAMS)
        peer.update(histories[:2], few, peer.score(with_responses[:2], few), uniforms[:2])
        search, found = bench.time(partial(peer.beams, histories, BEAMS))
        scoring, scores = bench.time(partial(peer.score, with_responses, found))
        update, norm = bench.time(partial(peer.update, histories, found, scores, uniforms))
        same = _same(sampled, found)
        require(
            same >= 0.9 and (same < 1 or abs(norm / ours["gradient_norm"] - 1) < 0.01), "candidates or the gradient"
        )
        searches = {name: (search, {"gradient_norm": norm, "same_candidates": same})}
        if peer is assembly:
            search, found = bench.time(partial(assembly.beams, histories, BEAMS, "int8"))
            searches[f"{name}, int8 beams"] = search, {"same_candidates": _same(sampled, found)}
        for way, (search, checks) in searches.items():
            total = search + scoring + update
            times = {"beams": search, "scoring": scoring, "update": update, "seconds": total}
            yield {"way": way, **times, **checks, "ratio": total / ours["seconds"]}


def beams(bench: Bench) -> Iterator[Row]:
    turns, ours = bench.turns(_BEAM_TURNS), Ours(bench)
    histories = source_texts(bench, turns)
    ours.beams(turns[:2])
    seconds, sampled = bench.time(lambda: ours.beams(turns))
    yield {"way": "Rejoinder", "turns": len(turns), "seconds": seconds}
    for name, peer in zip(("generate", "CTranslate2"), _peers(bench), strict=True):
        peer.beams(histories[:2], BEAMS)
        theirs, found = bench.time(partial(peer.beams, histories, BEAMS))
        require(_same(sampled, found) >= 0.9, "candidates")
        yield {"way": name, "seconds": theirs, "same_candidates": _same(sampled, found), "ratio": theirs / seconds}
