"""A run against `transformers serve` on loopback, which is killed and started again in the middle of it."""

import socket
import subprocess
import sys
from contextlib import ExitStack

import torch
from transformers import GenerationConfig, LlamaConfig, LlamaForCausalLM

import rejoinder
from rejoinder.runs import fit
from rejoinder.runs.files import read_table
from tests import toys


def digit_model(folder):
    """It can say nothing but digits, which serve as a user's words and as a judge's score."""
    tokenizer = toys.word_tokenizer([*"0123456789"], "$A")
    tokenizer.chat_template = toys.CHAT_TEMPLATE
    tokenizer.save_pretrained(folder)
    torch.manual_seed(0)
    shape = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=len(tokenizer), initializer_range=0.5, **shape))
    model.generation_config = GenerationConfig(suppress_tokens=[0, 1, 2, 3], eos_token_id=1)
    model.save_pretrained(folder)
    return str(folder)


def test_a_run_with_a_real_server_as_user_and_judge_survives_its_restart(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    model, servers, note = digit_model(tmp_path / "served"), [], fit._Loop._note
    command = [
        sys.executable,
        "-m",
        "transformers.cli.transformers",
        "serve",
        model,
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
    ]

    def restart():
        for server in servers:
            server.kill()
            server.wait()
        servers.append(stack.enter_context(subprocess.Popen(command, stdout=subprocess.DEVNULL)))
        stack.callback(servers[-1].kill)

    def disturbed(loop, *arguments):
        if loop.state.position.step == 1:
            restart()
        note(loop, *arguments)

    monkeypatch.setattr(fit._Loop, "_note", disturbed)
    endpoint = {"url": f"http://127.0.0.1:{port}/v1", "model": model, "max_tokens": 1}
    changes = {"user.endpoint": endpoint, "reward.judge": endpoint, "environment.turns": 2, "measured_tasks": 2}
    changes |= {"reinforce.max_steps": 3, "reinforce.episodes": 2}
    with ExitStack() as stack:
        restart()
        summary = rejoinder.train("agent", toys.agent_settings(tmp_path) | changes, out=tmp_path / "run", local=True)
    rows = read_table(tmp_path / "run/stages/reinforce/agent/rollouts/step-000003.parquet")
    assert summary["finished"] and len(servers) == 2 and len(rows) == 4 * 2 * 2
    assert all(row["history"][-1].isdigit() and 0 <= row["judge_reward"] < 1 for row in rows[1::2])
