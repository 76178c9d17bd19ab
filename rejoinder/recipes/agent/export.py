"""A trained assistant's `model/`."""

from collections.abc import Mapping
from pathlib import Path

from rejoinder.actors.weights import Snapshot
from rejoinder.actors.worker import Part, Worker
from rejoinder.recipes.agent.settings import AgentRunSettings
from rejoinder.recipes.exports import card_task, describe_export
from rejoinder.recipes.pretrained import public_name
from rejoinder.settings import flatten

_CARD = """---
library_name: transformers
{task}
tags: [rejoinder, conversational]
---

# An assistant

Rejoinder trained it from `{origin}`, on logs and on conversations with simulated users.

```python
from transformers import {kind}, AutoTokenizer

tokenizer = AutoTokenizer.from_pretrained(FOLDER)
model = {kind}.from_pretrained(FOLDER)
messages = [{{"role": "user", "content": "Hello."}}]
inputs = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
reply = tokenizer.decode(model.generate(**inputs)[0]{cut}, skip_special_tokens=True).strip()
```

If it was trained with tools, give `apply_chat_template` the same `tools`, and the same system message.
"""


def write_export(settings: AgentRunSettings, models: Mapping[str, Part], weights: Snapshot, folder: Path) -> None:
    origin = public_name(str(settings.agent.model))
    for name, part in models.items():
        model = Worker().get(part, weights)
        model.save(folder / name, folder / "adapter" if name == "agent" else None, origin)
        if name == "agent":
            kind = "AutoModelForCausalLM" if model.causal else "AutoModelForSeq2SeqLM"
            cut = "[inputs.input_ids.shape[1] :]" * model.causal
            card = _CARD.format(task=card_task(model.causal), origin=origin, kind=kind, cut=cut)
            (folder / "agent/README.md").write_text(card, encoding="utf-8")
    # No code and no address: nothing runs or is sent anywhere because a model's files say so.
    plain = {
        "agent": {"prompt_tokens", "reply_tokens", "window", "temperature"},
        "user": {"prompt", "fields", "temperature"},
        "environment": {"turns", "calls"},
    }
    flat = flatten(settings.model_dump())
    needs = [*settings.CODE[1:], "environment.producer", "reward.weasul", "reward.judge.url", "user.endpoint.url"]
    describe_export(
        folder, "agent", settings=settings.model_dump(include=plain), needs=[key for key in needs if flat[key]]
    )
