"""Settings of the two policies. They import no torch, so that a mistake in them is reported at once."""

from typing import Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from rejoinder.settings import Settings


class InputSettings(Settings):
    """How a conversation becomes a query producer's input."""

    lowercase: bool = True
    """Lower-case inputs and queries."""
    source_tokens: int = Field(256, ge=8)
    """Budget for the context and the history together."""
    message_tokens: int | None = Field(24, ge=8)
    """Long messages are shortened, down to this budget, before the oldest is dropped. With null, none is."""
    context_tokens: int = Field(48, ge=0)
    """Budget for the context (the system message). At most half of `source_tokens`. 0 leaves it out."""
    opening_as_context: bool = False
    """In a dialogue with no context, the first utterance takes its place from the third on. It names the topic."""
    tool_tokens: int = Field(0, ge=0)
    """Budget for the tool results and system messages that came before each earlier utterance. 0 leaves them out."""
    earlier_skips: int = Field(0, ge=0, le=20)
    """Tell the model how many of the last so many labelled replies needed no search, which helps it to abstain."""
    response_tokens: int = Field(64, ge=4)
    """Budget for the response that RA sees, on top of `source_tokens`."""
    query_tokens: int = Field(64, ge=2)
    """Longest query, with its end token."""
    ends_with: Literal["turn", "eos"] = "turn"
    """A chat model ends a query with its template's end of turn, or with its tokenizer's end token."""
    abstain_from: float = Field(0.5, gt=0, le=1)
    """Given labels that need no search, abstain where that is at least this likely. Lower it to search less often."""

    @property
    def abstains(self) -> bool:
        return self.abstain_from < 1


class ChatSettings(Settings):
    """A model that speaks in a conversation."""

    model: str | None = None
    """A Hugging Face causal or sequence-to-sequence model: a hub name or a folder. WeaSuL has a built-in one too."""
    lora_rank: PositiveInt | None = None
    """Train LoRA adapters of this rank on `model`'s linear layers, and not the model. The export has them merged."""
    prompt_tokens: int = Field(256, ge=16)
    """Budget for `model`'s prompt, with its chat template. The oldest turns go first."""
    window: int = Field(20, ge=3)
    """How many of the latest utterances a model sees."""
    reply_tokens: int = Field(40, ge=2)
    """Longest reply that is generated."""
    temperature: PositiveFloat = 0.7
    """Sampling temperature, in training and in use."""
    user_prompt: str | None = "You are the user, talking with an assistant. Say nothing once you are done."
    """The system message of a model that plays the user. The record's `persona` and `goal` follow it."""


class AgentSettings(ChatSettings):
    """The shape of WeaSuL's agent, and of its user simulator."""

    start_from: str | None = None
    """A BERT of this `width`, whose first layers the built-in encoder and decoder start from. Default: scratch."""
    width: PositiveInt = 256
    """Hidden size of the built-in encoder and decoder."""
    heads: PositiveInt = 4
    """Attention heads."""
    encoder_layers: PositiveInt = 2
    """Layers over the utterance vectors."""
    decoder_layers: PositiveInt = 3
    """Layers over the reply's tokens."""
    dropout: float = Field(0.1, ge=0, lt=1)
    """The built-in model's dropout in supervised steps. Policy updates have none."""
    vocabulary: int = Field(4096, ge=300)
    """Size of the built-in model's vocabulary, which is learned from the training text."""
    closed_vocabulary: bool = False
    """The commonest whole words and an unknown token, as in the paper. Otherwise byte-level BPE, which has none."""
    lowercase: bool = True
    """The built-in model lower-cases text."""

    @model_validator(mode="after")
    def _fit_together(self) -> Self:
        if self.lora_rank and not self.model:
            raise ValueError("lora_rank needs a Hugging Face model")
        if self.start_from and self.model:
            raise ValueError("start_from is for the built-in model, so model must be null")
        if self.width % self.heads:
            raise ValueError("width must be a multiple of heads")
        return self


class SelfPlaySettings(Settings):
    """How the agent and the simulated user talk (WeaSuL, sections 3.7 and 3.8)."""

    turns: PositiveInt = 5
    """The most turns that the agent takes in a dialogue."""
    candidates: PositiveInt = 7
    """Replies sampled at each turn of the exploring conversation, of which one is spoken."""
    blocking: float = Field(0.5, ge=0, le=1)
    """Chance that a candidate is barred from each bigram of the last two utterances (Dynamic Blocking)."""
    exploration: float = Field(0.6, ge=0, le=1)
    """Chance of speaking any candidate, rather than one of the two likeliest."""
    samples: int = Field(4, ge=0)
    """Conversations that the policy plays from each opening and trains on. With 0 it trains on the exploring one."""
    share: float = Field(1.0, gt=0, le=1)
    """Share of a step's dialogues from whose openings conversations are played."""
    overlap: float = Field(0.8, gt=0, le=1)
    """A reply with more than this word overlap with its speaker's previous turn is a repeat."""
    dull_replies: tuple[str, ...] = (
        "i don't know",
        "i do not know",
        "i have no idea",
        "i'm not sure",
        "i am not sure",
        "i don't know what you are talking about",
        "i don't know what you're talking about",
        "i don't know what you mean",
        "i don't think so",
        "i see",
        "ok",
        "okay",
    )
    """Replies that end a dialogue as dull, whatever their case and punctuation. So does a reply with no word."""
    common_words: tuple[str, ...] | None = None
    """A reply that has no other words is dull too. Default: the commonest words of the training data, as many as
    leave 97% of its different utterances with some rarer word."""
