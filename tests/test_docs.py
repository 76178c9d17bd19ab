import json
import re
import shlex
from pathlib import Path

import pytest
from tokenizers import ByteLevelBPETokenizer
from transformers import PreTrainedTokenizerFast

from rejoinder.data.reading import read_labelled
from rejoinder.recipes.catalogue import PRESETS
from rejoinder.recipes.pretrained import make_t5
from tests import reference, toys
from tests.conftest import output

ROOT = Path(__file__).parents[1]
PAGES = [
    ROOT / "README.md",
    ROOT / "CHANGELOG.md",
    ROOT / "CONTRIBUTING.md",
    *sorted((ROOT / "docs").glob("*.md")),
    *ROOT.glob("examples/*/*.md"),
]


def blocks(page):
    return re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs" / page).read_text(encoding="utf-8"), re.DOTALL)


def test_the_reference_is_up_to_date():
    assert reference.FILE.read_text(encoding="utf-8") == reference.reference(), "Run python -m tests.reference"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]


def test_the_data_pages_examples_say_the_same(write):
    turns = [read_labelled(write(text, f"a.{kind}"))[0] for kind, text in blocks("data.md") if kind in ("json", "csv")]
    assert len(turns) == 2 and turns[0].messages == turns[1].messages


def test_the_tutorial_and_the_reward_page_run(tmp_path, monkeypatch):
    """With tiny models under the pretrained ones' names, and with no Ray."""
    monkeypatch.chdir(tmp_path)
    pieces = ByteLevelBPETokenizer()
    pieces.train(
        [str(ROOT / "rejoinder/sample/queries_train.jsonl")], 600, special_tokens=["</s>"], show_progress=False
    )
    PreTrainedTokenizerFast(tokenizer_object=pieces._tokenizer, eos_token="</s>").save_pretrained("pieces")
    make_t5("pieces", 32, 1, 0, Path("google-t5/t5-small"))
    toys.tiny_sentence_encoder(Path("sentence-transformers/all-MiniLM-L6-v2"))
    for kind, text in blocks("tutorial.md") + blocks("rewards.md"):
        if kind == "yaml":
            Path(text.split()[1]).write_text(text)
        elif kind == "python":
            exec(text, {})
            Path("mine.py").write_text(text)
        else:
            for _, *arguments in map(shlex.split, text.splitlines()):
                quick = ["--local", "supervised.max_steps=4", "resources.threads=1"]
                quick += ["pseudo_label.max_steps=4", "reinforce.max_steps=2"]
                quick = quick * (arguments[0] == "train")
                output(*arguments, *quick)
    assert "reinforce.candidates" in Path("comparison.html").read_text(encoding="utf-8")
    assert "custom_reward_before" in Path("runs/brief/summary.json").read_text()


@pytest.fixture
def tiny_assistant(tmp_path, monkeypatch):
    """Puts a tiny model under the pretrained one's name, and gives `agent-cpu` a step or two of each stage."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    toys.tiny_causal(Path("HuggingFaceTB/SmolLM2-135M-Instruct"), template=True, positions=512)
    quick = {f"{stage}.max_steps": 1 for stage in ("supervised", "user_training", "reinforce")}
    quick |= {"agent": {"prompt_tokens": 400, "reply_tokens": 2}, "environment.turns": 2, "resources.threads": 1}
    Path("quick.yaml").write_text(json.dumps({"preset": str(PRESETS["agent-cpu"]), **quick}))
    monkeypatch.setitem(PRESETS, "agent-cpu", tmp_path / "quick.yaml")


def test_the_assistants_tutorial_runs(tiny_assistant, capsys):
    for kind, text in blocks("tutorial-assistant.md"):
        if text.startswith("# shop."):
            Path(text.split()[1]).write_text(text)
        elif kind == "python":
            exec(text, {})
        else:
            brief = ["agent.reply_tokens=2", "reinforce.max_steps=1", "measured_tasks=4", "--local"]
            assert "right_day_reward" in output(*shlex.split(text)[1:], *brief)
    assert "'role': 'assistant'" in capsys.readouterr().out
    assert "the untrained model" in Path("runs/shop/report.html").read_text(encoding="utf-8")


def test_the_assistants_page_runs(tiny_assistant):
    (_, shop), *rest = blocks("assistant.md")
    Path("shop.py").write_text(shop)
    for kind, text in rest:
        if kind == "python":
            exec(text, {})
        for _, *arguments in map(shlex.split, text.splitlines()) if kind == "sh" else ():
            printed = output(*arguments, *["--local"] * (arguments[0] == "train"))
            assert "told_the_day_reward" in printed
    assert Path("runs/direct/model/adapter/adapter_model.safetensors").exists()
