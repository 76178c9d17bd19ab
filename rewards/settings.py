"""Settings of the rewards. They import no torch, so that a mistake in them is reported at once."""

from typing import Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, model_validator

from rejoinder.endpoints import EndpointSettings
from rejoinder.settings import CODE_NAME, CodeNames, Settings

Similarity = Literal["f1", "rouge", "sbert"]
Module = Literal["relevance", "coherence", "flow"]


class QueryRewardSettings(Settings):
    """How RA rewards QP's candidates."""

    kind: Literal["rank", "probability"] = "rank"
    """`probability` is RA's score itself (Eq. 4). `rank` is 1 / (1 + its rank) among a turn's candidates (Eq. 5)."""
    rank_power: PositiveFloat = 1.0
    """Power of the rank reward. The paper has 1, and its authors' code 0.5."""
    score: Literal["mean", "sum"] = "mean"
    """RA's score is its mean log-probability for each token (Eq. 3), or the sum."""
    response_bonus: NonNegativeFloat = 0.0
    """Added to RA's score, times the share of a query's words that the response uses. The paper has none."""
    opening_bonus: NonNegativeFloat = 0.0
    """As `response_bonus`, for words of the dialogue's context or, with none, of its first utterance."""
    dialogue_bonus: NonNegativeFloat = 0.0
    """As `response_bonus`, averaged over the assistant's replies within ten utterances, later ones too."""
    token_bonus: NonNegativeFloat = 0.0
    """Added for each token. Without it, the summed score favours single words."""


class ReplySettings(Settings):
    """How a reply points to the passages that it rests on."""

    cosine: NonNegativeFloat = 15.0
    """Weight of the reply's cosines to a passage and to its nearest sentence, each beside its BM25 score."""
    history: NonNegativeFloat = 0.6
    """Weight of the history's BM25 score, which is halved at each utterance back."""
    temperature: PositiveFloat = 0.7
    """The temperature of the softmax that turns a reply's scores for the passages into chances."""


class QualitySettings(Settings):
    """The three quality modules, and the categories that they sort replies into."""

    weight: NonNegativeFloat = 0.5
    """α of Eq. 7: the modules' losses against the reply's."""
    margin: float = Field(0.54, gt=0, le=2)
    """Δ of Eq. 4, the flow module's margin."""
    copy_negatives: bool = True
    """Also train against copies of earlier turns, without which the modules pay for parroting."""
    dull_negatives: bool = True
    """Also train against `self_play.dull_replies`, so that the modules learn to mark down their like."""
    calibrate: bool = True
    """Turn each module's output into a probability, on validation data."""
    very_high: float = Field(0.8, gt=0, lt=1)
    """A reply whose lowest score reaches this is VeryHigh."""
    high: float = Field(0.6, gt=0, lt=1)
    """A reply whose lowest score is under this is Low."""

    @model_validator(mode="after")
    def _thresholds_in_order(self) -> Self:
        if self.high > self.very_high:
            raise ValueError("high must not exceed very_high")
        return self


class CreditSettings(Settings):
    """How rewards become advantages."""

    discount: float = Field(0.9, ge=0, le=1)
    """γ: the share of a reward that reaches the turn before it. With 0, no turn is credited for a later one."""
    entropy: NonNegativeFloat = 0.0
    """Weight of −log π in the reward. The WeaSuL paper's 1 swamps the estimator and ends in word salad."""
    kl: NonNegativeFloat = 0.05
    """Weight of the log-ratio to the policy that the stage began with, which keeps it fluent."""
    baseline: bool = True
    """Subtract the mean of the episodes from the same task. WeaSuL then also standardises, and makes up for endings."""
    length_neutral: bool = False
    """Take out of the advantages what the replies' length explains, so that they neither grow nor shrink."""


class ReturnSettings(CreditSettings):
    score_share: float = Field(0.0, ge=0, le=1)
    """Share of the built-in reward that is the lowest module score's logit, and not f. It tells good from better."""
    specificity: NonNegativeFloat = 0.0
    """Weight of how rare a reply's tokens are in the batch. It stops the agent from settling on a few safe replies."""


class JudgeSettings(EndpointSettings):
    """The judge of `rejoinder judge` and `rejoinder compare`. With a `url`, it is the chat model at that endpoint."""

    language_model: str = "HuggingFaceTB/SmolLM2-360M"
    """Without a `url`: the causal model that judges, as a hub name or a folder."""
    margin: float = Field(0.02, ge=0, lt=1)
    """Without a `url`: two conversations tie if their scores, which run from 0 to 1, are this close."""


class CustomRewardSettings(Settings):
    """The user's own reward, in the last stage."""

    function: str | None = Field(None, pattern=CODE_NAME)
    """`file.py:name`: a function of histories, candidates and fields, or a class whose objects are."""
    data: str | None = None
    """A file or a folder that reward actors are sent. The class is given its path."""
    weight: float = Field(0.5, gt=0, le=1)
    """Its share of the reward, and of what chooses the checkpoint. With 1 it replaces the built-in reward."""

    def beside(self, **built_in: float) -> dict[str, float]:
        """Return the weight of each reward by name, given the built-in ones' shares among themselves."""
        own = self.weight if self.function else 0.0
        return {name: (1 - own) * share for name, share in built_in.items()} | {"custom": own}

    def mixed(self, built_in: float, custom: float) -> float:
        return (1 - self.weight) * built_in + self.weight * custom


class RubricSettings(EndpointSettings):
    rubric: str = "The assistant did what the user needed, correctly and briefly."
    """What the judge grades each conversation by."""
    fields: tuple[str, ...] = ("goal",)
    """The fields of the record that it is shown."""
    weight: float = 1.0
    """The weight of its score, which runs from 0 to 1."""


class EpisodeRewardSettings(Settings):
    """An assistant's rewards, which are weighted and added up."""

    functions: CodeNames = ()
    """`file.py:name` of each function from the messages and the record to a number, or of a class of such."""
    weights: tuple[float, ...] = ()
    """A weight for each of `reward.functions`. Default: 1. A function with the weight 0 is only reported."""
    judge: RubricSettings = RubricSettings()
    weasul: str | None = None
    """The folder of a finished WeaSuL run, whose quality modules and estimator then grade each reply."""
    quality: float = 0.1
    """With `reward.weasul`: the weight of the lowest module score's logit."""
    estimator: float = 0.1
    """With `reward.weasul`: the weight of the estimator's reward."""

    @model_validator(mode="after")
    def _one_weight_each(self) -> Self:
        if self.weights and len(self.weights) != len(self.functions):
            raise ValueError("weights needs one number for each of functions")
        return self
