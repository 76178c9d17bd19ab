"""WeaSuL's models on disk: what a run starts from, and what it exports."""

import shutil
from collections.abc import Callable
from pathlib import Path

import torch

from rejoinder.actors.sharing import SharedFolder
from rejoinder.actors.weights import Arrays, load_weights, under, weights_of, with_prefix
from rejoinder.actors.worker import Worker
from rejoinder.environments.endings import common_words
from rejoinder.errors import RejoinderError
from rejoinder.policies.chat.model import ChatModel
from rejoinder.policies.chat.template import ChatInput
from rejoinder.policies.engine.model_check import check_model
from rejoinder.policies.engine.vocabulary import learn_vocabulary
from rejoinder.policies.settings import AgentSettings
from rejoinder.policies.weasul.model import DialogueModel
from rejoinder.recipes.exports import card_task, describe_export
from rejoinder.recipes.pretrained import (
    fetch_bert,
    folder_digest,
    gather_language_model,
    gather_sentence_encoder,
    public_name,
)
from rejoinder.recipes.weasul.data import Data
from rejoinder.recipes.weasul.parts import Parts, Side
from rejoinder.recipes.weasul.settings import WeaSuLSettings
from rejoinder.runs.files import write_arrays
from rejoinder.runs.job import WEIGHTS

SENTENCE_ENCODER = "sentence_encoder"
"""Its folder inside an export."""

_CARD = """---
library_name: transformers
{task}
tags: [rejoinder, conversational]
---

# {title}

Rejoinder trained it with WeaSuL, from `{origin}`.

```python
from transformers import {kind}, AutoTokenizer

tokenizer = AutoTokenizer.from_pretrained(FOLDER)
model = {kind}.from_pretrained(FOLDER)
messages = [{{"role": "user", "content": "tell me about owls"}}]
inputs = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
reply = tokenizer.decode(model.generate(**inputs)[0]{cut}, skip_special_tokens=True).strip()
```

## Input

The prompt is the tokenizer's chat template. {roles}

- It learned from the last {window} utterances, with the oldest dropped until the prompt fitted {budget} tokens.
"""
_CARDS = {
    "agent": {"title": "A dialogue agent", "roles": "A system message may come first."},
    "user": {
        "title": "A simulated user",
        "roles": "The roles are swapped: it speaks as `assistant`, after an empty `user` message.\nThe system message "
        "is `user.user_prompt` of `../rejoinder.json`. An empty reply ends the conversation.",
    },
}


class Models:
    """A run's sentence encoder, and its vocabulary or pretrained language models, in a scratch folder."""

    def __init__(
        self, settings: WeaSuLSettings, data: Data, scratch: Path, share: Callable[[Path], SharedFolder]
    ) -> None:
        self.settings, self.sentences = settings, scratch / SENTENCE_ENCODER
        vector_size = gather_sentence_encoder(settings.sentence_encoder, self.sentences)
        self.sides = {"agent": settings.agent, "user": settings.user_side}
        self.folders: dict[str | None, Path] = {}
        for part, side in self.sides.items():
            if side.model in self.folders:
                continue
            folder = self.folders[side.model] = scratch / part
            if side.model:
                gather_language_model(side.model, folder)
                check_model(side.model, folder, side.prompt_tokens, side.reply_tokens, "agent.prompt_tokens")
                ChatInput(folder, side.prompt_tokens)  # Its errors should not wait for the embedding.
            else:
                folder.mkdir()
                dialogues = [*data["train"], *data.get("pretrain", [])]
                learn_vocabulary((message.content for each in dialogues for message in each.messages), side, folder)
        self._bert = settings.agent.start_from and fetch_bert(settings.agent.start_from)
        if self._bert and (width := self._bert[0].config.hidden_size) != settings.agent.width:
            raise RejoinderError(f"`{settings.agent.start_from}` needs agent.width={width}.")
        shared = {model: share(folder) for model, folder in self.folders.items()}
        digests = self.digests = {model: folder_digest(folder) for model, folder in self.folders.items()}
        self.keys = {  # Supervised training samples nothing, so runs at other temperatures share it.
            part: [side.model_dump(exclude={"temperature"}), digests[side.model]] for part, side in self.sides.items()
        }
        agent, user = (Side(shared[side.model], side, vector_size) for side in self.sides.values())
        if (self_play := settings.self_play).common_words is None:
            common = common_words(message.text for each in data["train"] for message in each.messages)
            self_play = self_play.model_copy(update={"common_words": common})
        self.parts = Parts(
            share(self.sentences), agent, user, self_play, settings.weak_supervision.actions == "in_context"
        )

    def initial_weights(self, part: str) -> Arrays | None:
        """Return BERT's weights for a part that starts from them, or None if it starts as it is built."""
        if not (self._bert and self.sides[part].start_from):
            return None
        torch.manual_seed(self.settings.seed)
        model = Worker().get(getattr(self.parts, part))
        policy = getattr(model, "policy", model)
        assert isinstance(policy, DialogueModel)
        policy.start_from(*self._bert)
        return weights_of(model)

    def export(self, agent: Arrays, modules: Arrays, user: Arrays, folder: Path) -> None:
        """Write the agent with the supervised modules and user, so that `evaluate` measures as validation did."""
        shutil.copytree(self.sentences, folder / SENTENCE_ENCODER)
        if None in self.folders:
            shutil.copytree(self.folders[None], folder, dirs_exist_ok=True)
        if self.sides["agent"].model:
            self._export_plain("agent", policy_of(agent), folder / "agent")
            agent, modules = (
                {name: array for name, array in arrays.items() if not name.startswith("policy.")}
                for arrays in (agent, modules)
            )
        if self.sides["user"].model:
            self._export_plain("user", user, folder / "user")
            user = {}
        arrays = with_prefix("agent", agent) | with_prefix("modules", modules) | with_prefix("user", user)
        write_arrays(folder / WEIGHTS, arrays)
        describe_export(
            folder,
            "weasul",
            **{part: _as_exported(side).model_dump() for part, side in self.sides.items()},
            **self.settings.model_dump(include={"starters", "seed"}),
            self_play=self.parts.self_play.model_dump(),
            vector_size=self.parts.sides[0].vector_size,
        )

    def _export_plain(self, part: str, weights: Arrays, folder: Path) -> None:
        side = self.sides[part]
        model = ChatModel(self.folders[side.model], side)
        load_weights(model, weights)
        model.save(folder)
        card = _CARD.format(
            **_CARDS[part],
            task=card_task(model.causal),
            origin=_as_exported(side).model,
            kind="AutoModelForCausalLM" if model.causal else "AutoModelForSeq2SeqLM",
            cut="[inputs.input_ids.shape[1] :]" * model.causal,
            window=side.window,
            budget=side.prompt_tokens,
        )
        (folder / "README.md").write_text(card, encoding="utf-8")


def _as_exported(side: AgentSettings) -> AgentSettings:
    return side.model_copy(update={"model": side.model and public_name(side.model), "lora_rank": None})


def policy_of(agent: Arrays) -> Arrays:
    return under("policy", agent, separator=".")
