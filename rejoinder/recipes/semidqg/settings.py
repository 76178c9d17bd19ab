from typing import Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from rejoinder.policies.settings import InputSettings
from rejoinder.rewards.settings import QueryRewardSettings, ReplySettings, Similarity
from rejoinder.runs.settings import DataSettings, RunSettings, Schedule
from rejoinder.search.settings import SearchSettings
from rejoinder.settings import Settings


class QueryData(DataSettings):
    unlabeled: str | None = None
    """Conversations for Stages 2 and 3. Any queries in them are never read."""
    unlabeled_in_train: bool = False
    """The training file's turns with no label join the unlabelled data. Without `data.unlabeled` they always do."""
    labelled_turns: PositiveInt | None = None
    """Keep the labels of only this many training turns, chosen by the seed. The rest count as having none."""


class InputBudgets(InputSettings):
    source_tokens: int | None = Field(256, ge=8)  # type: ignore[assignment]
    """Budget for the context and the history together. With null it is taken from the data, from 80 to 192."""
    response_tokens: int | None = Field(64, ge=4)  # type: ignore[assignment]
    """Budget for the response that RA sees, on top of that. With null it is taken from the data, from 40 to 96."""
    query_tokens: int | None = Field(64, ge=2)  # type: ignore[assignment]
    """Longest query, with its end token. With null it is twice the longest label, from 32 to 256."""


class ScratchSettings(Settings):
    """A T5 with random weights, in `model`'s place."""

    tokenizer: str | None = None
    """Train from scratch with this tokenizer (a hub name or a folder), for a language that no model covers."""
    width: int = Field(256, ge=32, multiple_of=32)
    """Hidden size."""
    layers: PositiveInt = 2
    """Layers in the encoder, and again in the decoder."""


class SupervisedSettings(Schedule):
    enabled: bool = True
    """Run Stage 1, where there are labels. Only the `rag` presets can do without."""
    train_ra: bool = True
    """Train RA too. Only a run that ends with Stage 1 can do without."""


class PseudoLabelSettings(Schedule):
    enabled: bool = True
    """Run Stage 2."""
    turns: PositiveInt = 100_000
    """Budget of unlabelled turns, drawn uniformly from the file."""
    teacher: Literal["ra", "qp"] = "ra"
    """Who writes the pseudo queries. `qp` is self-training."""
    select: Literal["similarity", "qp_probability", "ra_probability"] = "similarity"
    """Keep those that pass Eq. 2, or those that a model finds likeliest (by Eq. 3)."""
    share: float = Field(0.5, gt=0, le=1)
    """The share that selection by probability keeps, or under `rag` the share whose replies match a passage best."""
    scenario: Literal["cross_domain", "low_resource", "scratch", "joint"] = "cross_domain"
    """`cross_domain` goes on from Stage 1. The others restart from the pretrained model: `scratch` on the pseudo labels
    alone, `joint` on those mixed with the real ones, and `low_resource` on those and then the real ones."""
    train_ra: bool = True
    """RA learns from the pseudo labels too. Only Stage 3 uses the result."""
    queries: PositiveInt = 1
    """N of Eq. 2: how many of QP's queries RA's is compared with."""
    similarity: Similarity = "f1"
    """F_sim of Eq. 2: unigram F1, ROUGE-L, or the cosine of Sentence-BERT vectors."""
    threshold: float = Field(1.0, ge=0, le=1)
    """α of Eq. 2. A pseudo query is kept if its similarity is at least this, so 0 keeps all."""
    sentence_encoder: str = "sentence-transformers/all-MiniLM-L6-v2"
    """The model for `sbert` similarity."""


class ReinforceSettings(Schedule):
    enabled: bool = True
    """Run Stage 3."""
    turns: PositiveInt = 100_000
    """Budget of unlabelled turns, drawn uniformly from the file."""
    candidates: int = Field(10, ge=2)
    """N_c: candidate queries for each turn."""
    search: Literal["beam", "sample"] = "beam"
    """How candidates are found."""
    proposals: NonNegativeInt = 0
    """How many of RA's own queries join QP's candidates. The paper has none."""
    refresh: bool = True
    """Take candidates from QP as it learns. Otherwise they all come from the stage's first QP, as the authors' do."""
    update: Literal["drawn", "expectation"] = "drawn"
    """Eq. 6 on one candidate drawn from the softmax of Eq. 3, or its expectation over all of them."""
    divide_by_length: bool = True
    """Weigh a candidate's mean log-probability, as the authors' code does. Eq. 6 has the sum."""
    reward: QueryRewardSettings = QueryRewardSettings()


class FewShotSettings(Settings):
    """A baseline: a large language model, prompted with labelled turns and not trained."""

    model: str | None = None
    """Report this baseline too, as the stage `few_shot`. A hub name or a folder, or with `endpoint` a name it knows."""
    endpoint: str | None = None
    """An OpenAI-compatible API, such as http://localhost:8000/v1. It is sent your turns, and $REJOINDER_API_KEY."""
    endpoint_tokens: PositiveInt = 2048
    """The most tokens that the endpoint may write for one turn, its reasoning included."""
    examples: PositiveInt = 3
    """Training turns in the prompt, chosen by the seed."""
    words: PositiveInt = 200
    """Budget for the conversation that is asked about. Its opening and its newest turns are kept."""
    example_words: PositiveInt = 100
    """The budget for each example's conversation, in words."""

    @model_validator(mode="after")
    def _endpoint_needs_model(self) -> Self:
        if self.endpoint and not self.model:
            raise ValueError("an endpoint needs few_shot.model too")
        return self


class RagSettings(Settings):
    """A query producer that is trained for retrieval from `search.pages`, in the place of a language model."""

    enabled: bool = False
    """Train the retrieval producer. Of the settings for a language model, only `input.abstain_from` then applies."""
    sentence_encoder: str = "sentence-transformers/all-MiniLM-L6-v2"
    """The frozen model with which it compares texts. For languages other than English, name a multilingual one."""
    memory: PositiveInt = 10_000
    """The most passages that it remembers. Of a larger index it keeps those that the logs match best."""
    least_turns: NonNegativeInt = 1400
    """`pseudo_label.share` of the turns are kept, but at least this many, up to 85% of them."""
    measured_turns: PositiveInt = 2000
    """The most turns of the validation data, and of the test data, that are measured."""
    reply: ReplySettings = ReplySettings()


class SemiDqgSettings(RunSettings):
    FILES = (*RunSettings.FILES, "data.unlabeled", "search.pages")
    MODELS = (
        "model",
        "scratch.tokenizer",
        "few_shot.model",
        "pseudo_label.sentence_encoder",
        "rag.sentence_encoder",
        "search.model",
    )
    CODE = (*RunSettings.CODE, "search.function")
    CODE_DATA = (*RunSettings.CODE_DATA, "search.data")
    data: QueryData = QueryData()
    model: str = "google-t5/t5-small"
    """The causal or sequence-to-sequence model that QP and RA start from: a hub name or a folder."""
    lora_rank: PositiveInt | None = None
    """Train LoRA adapters of this rank on the model's linear layers, and not the model. The export has them merged."""
    scratch: ScratchSettings = ScratchSettings()
    dropout: float | None = Field(None, ge=0, lt=1)
    """Dropout in Stages 1 and 2. Default: the model's own. Stage 3 has none."""
    input: InputBudgets = InputBudgets()
    try_base_forms: bool = False
    """Have Stages 2 and 3 teach "twin" for "twins", where the dialogue has both, if RA gains by that on validation."""
    supervised: SupervisedSettings = SupervisedSettings(epochs=3)
    pseudo_label: PseudoLabelSettings = PseudoLabelSettings(learning_rate=1e-4)
    reinforce: ReinforceSettings = ReinforceSettings(learning_rate=5e-5, batch_size=32)
    rag: RagSettings = RagSettings()
    search: SearchSettings = SearchSettings()
    few_shot: FewShotSettings = FewShotSettings()
    ranking_analysis: bool = False
    """Also report, as the stage `ranking`, how well QP and RA order the candidates with which Stage 3 starts."""

    def measures(self, metric: str) -> bool:
        return (metric in ("mrr", "ndcg")) == self.rag.enabled

    @model_validator(mode="after")
    def _later_stages_have_what_they_need(self) -> Self:
        if not self.supervised.train_ra and (
            self.pseudo_label.enabled or self.reinforce.enabled or self.ranking_analysis
        ):
            raise ValueError("supervised.train_ra=false needs pseudo_label.enabled=false and reinforce.enabled=false")
        if not (self.supervised.enabled or self.rag.enabled):
            raise ValueError("supervised.enabled=false needs a semidqg-rag preset")
        if self.rag.enabled and self.search.backend in (None, "wikipedia"):
            raise ValueError("rag needs search.backend=bm25, dense or custom")
        if self.custom_reward.function and not self.reinforce.enabled:
            raise ValueError("custom_reward needs reinforce.enabled=true")
        return self
