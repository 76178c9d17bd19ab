"""The README of an exported query producer."""

import json
from pathlib import Path

from rejoinder.policies.query.input import QueryInput
from rejoinder.recipes.exports import card_task
from rejoinder.recipes.pretrained import public_name
from rejoinder.recipes.semidqg.settings import SemiDqgSettings

_CARD = """---
library_name: transformers
{task}
tags: [rejoinder, query-generation]
---

# A query producer

It turns a conversation into a search query for the assistant's next reply. Rejoinder trained it with SemiDQG, from
{origin}. Its unigram F1 on the validation turns is {f1:.1f}.

```python
from transformers import {kind}, AutoTokenizer

tokenizer = AutoTokenizer.from_pretrained(FOLDER)
model = {kind}.from_pretrained(FOLDER)
text = "context: user: tell me about owls"
prompt = {prompt}
inputs = tokenizer(prompt, return_tensors="pt"{flags})
query = tokenizer.decode(model.generate(**inputs)[0]{cut}, skip_special_tokens=True).strip()
```

## Input

The text is `context: … user: … assistant: … user: …` on one line. `context:` stands even with nothing after it.

{rules}
"""


def write_model_card(folder: Path, settings: SemiDqgSettings, reader: QueryInput, f1: float) -> None:
    budgets = reader.settings
    rules = {
        "It is lower-cased.": budgets.lowercase,
        f"The context is the system message, cut to {budgets.context_tokens} tokens.": budgets.context_tokens,
        "There is no context, and no `context:` either.": not budgets.context_tokens,
        "With no system message and two utterances or more, the first one moves into the context.": (
            budgets.opening_as_context and budgets.context_tokens
        ),
        f"If any of the last {budgets.earlier_skips} replies needed no search, `skipped:` comes first, with "
        "`skip skip` for each.": budgets.earlier_skips,
        f"Tool results, cut to {budgets.tool_tokens} tokens, stand as `tool:` before their reply.": budgets.tool_tokens,
        f"Long utterances lose their middle, down to {budgets.message_tokens} tokens.": budgets.message_tokens,
        f"The oldest utterances are dropped, whole, until all fits in {budgets.source_tokens} tokens.": True,
        f"No search is needed where the end token's probability at the first step is at least {budgets.abstain_from}. "
        "Elsewhere give `generate` `min_new_tokens=1`, or it will also abstain when it is merely unsure.": (
            budgets.abstains
        ),
    }
    before, after = ([json.dumps(text, ensure_ascii=False)] * bool(text) for text in reader.frame)
    card = _CARD.format(
        origin="random weights" if settings.scratch.tokenizer else f"`{public_name(settings.model)}`",
        f1=f1,
        task=card_task(reader.causal),
        kind="AutoModelForCausalLM" if reader.causal else "AutoModelForSeq2SeqLM",
        prompt=" + ".join([*before, "text", *after]),
        flags=", add_special_tokens=False, split_special_tokens=False" * reader.templated,
        cut="[inputs.input_ids.shape[1] :]" * reader.causal,
        rules="\n".join(f"- {rule}" for rule, holds in rules.items() if holds),
    )
    (folder / "README.md").write_text(card, encoding="utf-8")
