"""Expected values are worked out by hand."""

import numpy as np
import pytest

from rejoinder import RejoinderError
from rejoinder.data.records import Turn
from rejoinder.environments.endings import StopRules
from rejoinder.policies.episodes import Episode, Step
from rejoinder.policies.settings import SelfPlaySettings
from rejoinder.recipes.weasul.metrics import conversation_metrics, embedding_metrics, read_word_vectors
from tests import toys


def test_embedding_metrics(write):
    vectors = read_word_vectors(write("3 2\na 1 0\nb 0 -2\nc 0 1\nd 9 9\n"), {"a", "b", "c", "3", "x"})
    assert set(vectors) == {"a", "b", "c"}
    found = embedding_metrics(["a b c x", "x"], ["a", "a"], vectors)
    assert found == pytest.approx(
        {"average": 100 / np.sqrt(2), "greedy": 100 * (1 / 3 + 1) / 2, "extrema": 100 / np.sqrt(5)}
    )


def test_conversation_metrics():
    def played(ending, *texts):
        said = [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(texts)]
        steps = [Step(*toys.spoken(texts[at]), position=at) for at in range(1, len(texts), 2)]
        return Episode(Turn(0, 0, "", ()), said, steps, ending)

    conversations = [
        played("repeat", "tea?", "green tea", "so", "Green tea!"),
        played("user_end", "hi there", "Hi there"),
    ]
    found = conversation_metrics(conversations, StopRules(SelfPlaySettings()))
    expected = {"turns": 1.5, "turns_before_fault": 1, "repetition": 1 / 3, "parroting": 1 / 3, "reply_words": 2}
    assert found.items() >= (expected | {"ends_repeat": 0.5, "ends_user_end": 0.5, "ends_dull": 0}).items()


def test_leaked_dialogues_are_left_out_and_the_whole_test_file_is_reported_too(weasul, tmp_path, caplog):
    def file(name, *dialogues):
        said = [
            [{"role": ("user", "assistant")[at % 2], "content": t} for at, t in enumerate(each.split("/"))]
            for each in dialogues
        ]
        return toys.write_chat(tmp_path / name, said)

    train, others = (
        file("train", "i like tea/so/well/now"),
        file("others", "I like tea!/So./jazz", "i like tea/so/owls/rome"),
    )
    changes = {"data": {"train": train, "valid": others, "test": others, "drop_leaks": True}}
    changes |= {"weak_supervision.enabled": False, "supervised.epochs": 1}
    stage = weasul.train(tmp_path / "run", changes)["stages"]["supervised"]
    assert "Left out 1 of 2 test dialogues" in caplog.text
    assert stage["valid"]["perplexity"] == stage["test"]["perplexity"] != stage["whole_test"]["perplexity"]
    with pytest.raises(RejoinderError, match="Every test dialogue"):
        weasul.train(tmp_path / "other", changes | {"data.test": train})
