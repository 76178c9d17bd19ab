"""The assistant's recipe from end to end, with a tiny model on the bundled parcel task."""

import json
import re
import shutil

import pytest
import torch
from peft import PeftModel
from safetensors.torch import load_file
from tokenizers import ByteLevelBPETokenizer
from transformers import AutoModelForCausalLM, GenerationConfig, LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

import rejoinder
from rejoinder import Assistant, RejoinderError
from rejoinder.actors.learner import Learners
from rejoinder.policies.chat.model import ChatModel
from rejoinder.policies.engine import memory
from rejoinder.policies.engine.shared_prefixes import SharedPrefixes
from rejoinder.runs.files import read_json, write_json
from rejoinder.runs.interrupts import Interrupted
from rejoinder.sample import parcels
from tests.conftest import lines, output
from tests.test_storage_faults import interrupt_at
from tests.test_tools import Ledger, call, saying

TEMPLATE = (
    "{% for m in messages %}{{ '<a>' + m.role + '\\n' + m.content + '<end>' }}{% endfor %}"
    "{{ '<a>assistant\\n' if add_generation_prompt }}"
)
ORDERS = (1, 2, 4)
"""So few that a tiny model can learn their days."""


def logged(order, tells):
    asked = {"id": "1", "type": "function", "function": {"name": "track", "arguments": json.dumps({"order": order})}}
    said = [("user", "Where is it?"), ("assistant", "Which order?"), ("user", f"It is {order}.")]
    messages = [{"role": role, "content": text} for role, text in said]
    messages += [
        {"role": "assistant", "tool_calls": [asked]},
        {"role": "tool", "content": json.dumps(parcels.track(order))},
    ]
    reply = {"role": "assistant", "content": parcels.track(order)["arrives"] if tells else "Soon"}
    return {"goal": f"Ask about {order}.", "order": order, "messages": [*messages, reply]}


RECORDS = [logged(order, tells) for order in ORDERS for tells in (True, False, False)]


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    base, pieces = tmp_path_factory.mktemp("base"), ByteLevelBPETokenizer()
    texts = [
        m.get("content") or '<tool_call>{"name": "track", "arguments": {"order": 1}}</tool_call>'
        for r in RECORDS
        for m in r["messages"]
    ]
    pieces.train_from_iterator(
        [*texts, "user assistant [END]"] * 2, 400, special_tokens=["<a>", "<end>"], show_progress=False
    )
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=pieces._tokenizer, eos_token="<end>", chat_template=TEMPLATE)
    tokenizer.save_pretrained(base)
    torch.manual_seed(0)
    shape = {"hidden_size": 48, "intermediate_size": 96, "num_hidden_layers": 2, "num_attention_heads": 4}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=len(tokenizer), initializer_range=0.1, **shape)).bfloat16()
    model.lm_head.weight.data *= 4  # Adapters leave it as it is, and it must be able to be sure of a token.
    model.generation_config = GenerationConfig(do_sample=True, top_p=0.8, eos_token_id=0)
    model.save_pretrained(base)
    records = [each | {"tools": [{"type": "function", "function": {"name": "track"}}]} for each in RECORDS]
    return {
        "agent": {"model": str(base), "reply_tokens": 24, "prompt_tokens": 400, "temperature": 1.0, "lora_rank": 16},
        "data": {"train": records, "valid": records, "drop_leaks": False},
        "environment": {"tools": [parcels.track], "turns": 2, "calls": 2},
        "user": {"measured_with": parcels.customer, "prompt": "Ask.", "temperature": 0.2},
        "reward.functions": [parcels.right_day],
        "supervised": {"epochs": 80, "batch_size": 9, "learning_rate": 1e-2, "validations": 1},
        "user_training": {"epochs": 50, "batch_size": 9, "learning_rate": 1e-2, "validations": 1},
        "reinforce": {"epochs": 4, "batch_size": 3, "learning_rate": 1e-3, "validations": 2, "returns.kl": 0.01},
        "resources": {"threads": 1, "samplers": 1, "cache_gb": 0},
    }


@pytest.fixture(scope="module")
def run(settings, tmp_path_factory):
    rejoinder.train("agent", settings, out=(out := tmp_path_factory.mktemp("assistant") / "run"), local=True)
    return out


@pytest.fixture
def environment(settings, write):
    """The run's settings with its code as files, and its tasks."""
    names = {"environment.tools": "track", "user.measured_with": "customer", "reward.functions": "right_day"}
    own = {key: f"{parcels.__file__}:{name}" for key, name in names.items()}
    own |= {"preset": "agent", "agent.reply_tokens": 24, "environment.turns": 2, "user.prompt": "Ask."}
    return "--settings", write(json.dumps(own), "task.yaml"), write(settings["data"]["valid"], "tasks.jsonl")


def test_it_learns_the_calls_from_logs_and_the_outcome_from_a_learned_user(run):
    stages = {name: each["valid"] for name, each in read_json(run / "summary.json")["stages"].items()}
    assert [stages[name]["right_day_reward"] for name in ("base", "supervised", "reinforce")] == [0, 0, 1]
    assert [stages["supervised"][name] for name in ("tool_calls", "bad_calls", "turns")] == [1, 0, 2]
    assert stages["user"]["user_goal"] == stages["user"]["user_role"] == 1
    assert all(name in (run / "report.html").read_text() for name in ("user_goal", "right_day_reward", "bad_calls"))


def test_on_ray_and_after_an_interruption_it_ends_with_the_same_weights(
    settings, run, tmp_path, monkeypatch, ray_session
):
    shutil.copytree(run, out := tmp_path / "run", ignore=shutil.ignore_patterns("model", "reinforce"))
    write_json(out / "summary.json", read_json(out / "summary.json") | {"finished": False})
    with monkeypatch.context() as patch, pytest.raises(Interrupted):
        interrupt_at(patch, "reinforce/agent", 5)
        rejoinder.train("agent", settings, out=out, local=True)
    rejoinder.train("agent", settings, out=out)
    ours, theirs = (load_file(each / "model/adapter/adapter_model.safetensors") for each in (out, run))
    torch.testing.assert_close(
        ours, theirs, **({"atol": 0.02, "rtol": 0} if torch.cuda.is_available() else {"atol": 0, "rtol": 0})
    )


def test_two_learners_with_half_of_the_model_each_match_one(settings, tmp_path, monkeypatch, ray_session):
    # Three records in passes of one leave the second learner a pass short.
    schedule = {"epochs": 2, "batch_size": 3, "learning_rate": 1e-3, "validations": 2}
    own = settings | {"agent.lora_rank": None, "supervised": schedule, "reinforce.enabled": False}
    own |= {"resources.micro_batch_tokens": 8, "resources.recompute": True}
    rejoinder.train("agent", own, out=tmp_path / "one", local=True)
    own |= {"resources.learners": 2}
    with monkeypatch.context() as patch, pytest.raises(Interrupted):
        interrupt_at(patch, "supervised/agent", 4)
        rejoinder.train("agent", own, out=tmp_path / "two")
    shares, close = [], Learners.close

    def held(learner):
        weights = list(learner.parts["agent"].parameters())
        moments = [learner.get_optimizer("agent").state[each]["exp_avg"] for each in weights]
        return sum(each.to_local().numel() for each in weights + moments) / sum(2 * each.numel() for each in weights)

    monkeypatch.setattr(Learners, "close", lambda own: shares.append(own.call(held)) or close(own))
    rejoinder.train("agent", own, out=tmp_path / "two")
    one, two = (load_file(tmp_path / each / "stages/supervised/agent/weights.safetensors") for each in ("one", "two"))
    torch.testing.assert_close(two, one, atol=2e-4, rtol=1e-3)
    assert shares == [pytest.approx(0.5, abs=0.01)]


def test_the_export_is_plain_and_keeps_its_bases_precision_and_generation(settings, run):
    names = {"FOLDER": run / "model/agent"}
    exec(re.search(r"```python\n(.*?)```", (names["FOLDER"] / "README.md").read_text(), re.DOTALL)[1], names)
    model, tokenizer, record = names["model"], names["tokenizer"], settings["data"]["valid"][0]
    generation = model.generation_config
    assert (model.dtype, generation.top_p, generation.eos_token_id) == (torch.bfloat16, 0.8, [1, 0])
    assert generation.max_new_tokens > 100
    inputs = tokenizer.apply_chat_template(
        record["messages"][:3], record["tools"], add_generation_prompt=True, return_tensors="pt"
    )
    adapted = PeftModel.from_pretrained(
        AutoModelForCausalLM.from_pretrained(settings["agent"]["model"]), run / "model/adapter"
    )
    for each in (model, adapted):
        written = tokenizer.decode(each.generate(**inputs, do_sample=False, max_new_tokens=24, eos_token_id=1)[0])
        assert written.endswith('<tool_call>{"name": "track", "arguments": {"order": 1}}</tool_call><end>')
    assert not any(str(run.parents[1]) in file.read_text() for file in (run / "model").rglob("*.json"))


def test_the_commands_take_the_run_and_its_untrained_base(settings, run, environment):
    *options, tasks = environment
    base = settings["agent"]["model"]
    assert [lines("evaluate", each, tasks, *options, "--json")[0]["reward"] for each in (run, base)] == [1, 0]
    (result,) = lines("compare", run, base, "--starters", tasks, *options, "--json")
    assert (result["count"], result["win"]) == (9, 1) and "100%" in output(
        "compare", run, base, "--starters", tasks, *options
    )
    found = lines(
        "simulate", run, tasks, "agent.temperature=0.1", "user.temperature=0.1", *options, "--num-dialogues", 1
    )
    assert [each["role"] for each in found[0]["messages"][3:]] == ["assistant", "tool", "assistant"]
    assert (found[0]["rewards"], found[0]["user"]) == ({"right_day": 1}, "learned")
    assert output("chat", base, "--system", "Be brief.", input="Hello.\n").startswith("assistant: ")


def test_a_model_starts_no_code_unless_it_is_named_again(settings, run):
    with pytest.raises(RejoinderError, match=r"environment.tools.*--settings"):
        Assistant.load(run)
    assistant, record = Assistant.load(run, {"environment.tools": [parcels.track]}), settings["data"]["valid"][0]
    found = assistant.respond(record["messages"][:3], tools=record["tools"])
    assert [each["content"] for each in found[1:]] == [json.dumps(result := parcels.track(1)), result["arrives"]]
    assert assistant.reply(record["messages"][:1], tools=record["tools"], max_tokens=1) == "Which"


BRIEF = {"supervised.enabled": False, "agent.reply_tokens": 3, "reinforce.max_steps": 2, "reinforce.episodes": 2}


def test_a_class_for_trl_trains_on_its_prompts(settings, tmp_path):
    tasks = [{"prompt": [{"role": "user", "content": "Go."}], "target": None}] * 4
    changes = BRIEF | {"agent.model": settings["agent"]["model"], "data.train": tasks, "environment.source": Ledger}
    stages = rejoinder.train("agent", changes, out=tmp_path / "run", local=True)["stages"]
    assert stages["reinforce"]["valid"]["outcome_reward"] == 1


def test_endpoints_play_the_user_and_the_judge_through_an_outage(settings, serve, tmp_path, monkeypatch):
    monkeypatch.setenv("REJOINDER_API_KEY", "secret-key")
    asked = []

    def answer(request):
        asked.append(request.headers["Authorization"])
        if 30 < len(asked) < 45:
            return 503, {"error": asked[-1]}
        return saying(f"Score: {len(request.body) % 10}" if b"rubric" in request.body else "Go on.")

    endpoint = {"url": serve(answer), "model": "any"}
    changes = BRIEF | {"user.endpoint": endpoint, "reward.judge": endpoint, "user.prompted": settings["agent"]["model"]}
    stages = rejoinder.train("agent", settings | changes, out=tmp_path / "run", local=True)["stages"]
    assert (
        0 < stages["reinforce"]["valid"]["judge_reward"] < 1 and len(asked) > 45 and set(asked) == {"Bearer secret-key"}
    )
    assert not any(b"secret-key" in file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())
    with pytest.raises(RejoinderError, match=r"user\.endpoint\.url"):
        rejoinder.train(
            "agent", {"user.endpoint": endpoint | {"url": "http://me:key@127.0.0.1"}}, out=tmp_path / "other"
        )


def test_a_weasul_run_grades_the_replies_and_not_the_calls(settings, run, weasul):
    own = {"environment.tools": [parcels.track], "user.function": parcels.customer, "reward.weasul": str(weasul.run)}
    (found,) = Assistant.load(run, own).simulate(settings["data"]["valid"][:1], temperature=0)
    graded = [sorted(each.get("scores", ())) for each in found["messages"] if each["role"] == "assistant"]
    assert graded == [["estimator", "quality"], [], ["estimator", "quality"]]


def test_a_query_producer_is_a_search_tool(settings, rag, monkeypatch):
    own = {
        "environment.producer": str(rag.run),
        "search": {"backend": "bm25", "pages": rag.settings["search.pages"], "results": 1},
    }
    texts = iter(['<tool_call>{"name": "search", "arguments": {}}</tool_call>', "Found."])
    assistant = Assistant.load(settings["agent"]["model"], own | {"agent.reply_tokens": 2})
    monkeypatch.setattr("rejoinder.policies.engine.vocabulary.Vocabulary.decode", lambda *_: [next(texts)])
    found = assistant.respond([{"role": "user", "content": "tell me about jazz hours"}])
    assert json.loads(found[1]["content"]) == [{"title": "jazz", "text": "hours of jazz"}]


def test_reinforcement_learning_with_no_reward_is_refused(settings, tmp_path):
    with pytest.raises(RejoinderError, match="needs a reward"):
        rejoinder.train("agent", settings | {"reward.functions": []}, out=tmp_path / "run", local=True)


def test_a_conversation_keeps_its_tools_state_and_hears_what_reset_says(settings, monkeypatch):
    assistant, heard = (
        Assistant.load(settings["agent"]["model"], {"environment.source": Ledger, "agent.reply_tokens": 2}),
        [],
    )
    texts, prompt = iter([call("add", amount=2), "Done."] * 2), ChatModel.prompt
    monkeypatch.setattr("rejoinder.policies.engine.vocabulary.Vocabulary.decode", lambda *_: [next(texts)])
    monkeypatch.setattr(ChatModel, "prompt", lambda *given: heard.append(given[1][0]["content"]) or prompt(*given))
    asked = [{"role": "user", "content": "Go."}]
    with assistant.conversation(target=4) as respond:
        first = respond(asked, 0, None, 0)
        second = respond([*asked, *first, *asked], 0, None, 0)
    assert (first[1]["content"], second[1]["content"], set(heard)) == ("2", "4", {"Go. Reach 4."})


def test_a_sampler_that_runs_out_of_memory_plays_in_smaller_batches(run, environment, monkeypatch):
    _, file, tasks = environment
    assistant = Assistant.load(run, preset=str(file))
    tasks, generate, limit = assistant.tasks(str(tasks)), SharedPrefixes.generate, 2
    expected = [each.said for each in assistant.play(tasks, measuring=True)]

    def small_memory(policy, states, *rest):
        if len(states) > limit:
            raise torch.OutOfMemoryError
        return generate(policy, states, *rest)

    monkeypatch.setattr(memory, "_share", 1.0)
    monkeypatch.setattr(SharedPrefixes, "generate", small_memory)
    assert [each.said for each in assistant.play(tasks, measuring=True)] == expected
    limit = 0
    with pytest.raises(RejoinderError, match="single example does not fit an actor's memory"):
        assistant.play(tasks, measuring=True)
