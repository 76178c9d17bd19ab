from typing import Literal

from pydantic import Field, PositiveInt

from rejoinder.policies.settings import InputSettings
from rejoinder.rewards.settings import QueryRewardSettings, Similarity
from rejoinder.runs.settings import DataSettings, RunSettings, Schedule


class QueryData(DataSettings):
    unlabeled: str | None = None
    """Conversations for Stages 2 and 3. Any queries in them are never read."""


class PseudoLabelSettings(Schedule):
    enabled: bool = True
    """Run Stage 2."""
    turns: PositiveInt = 100_000
    """Budget of unlabelled turns, drawn uniformly from the file."""
    scenario: Literal["cross_domain", "low_resource"] = "cross_domain"
    """`cross_domain` goes on from Stage 1. `low_resource` restarts on the pseudo labels, and ends on the real ones."""
    train_ra: bool = True
    """RA learns from the pseudo labels too. Only Stage 3 uses the result."""
    queries: PositiveInt = 1
    """N of Eq. 2: how many of QP's queries RA's is compared with."""
    similarity: Similarity = "f1"
    """F_sim of Eq. 2: unigram F1, ROUGE-L, or the cosine of Sentence-BERT vectors."""
    threshold: float = Field(1.0, ge=0, le=1)
    """α of Eq. 2. A pseudo query is kept if its similarity is at least this."""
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
    refresh: bool = True
    """Take candidates from QP as it learns. Otherwise they all come from the stage's first QP, as the authors' do."""
    update: Literal["drawn", "expectation"] = "drawn"
    """Eq. 6 on one candidate drawn from the softmax of Eq. 3, or its expectation over all of them."""
    divide_by_length: bool = True
    """Weigh a candidate's mean log-probability, as the authors' code does. Eq. 6 has the sum."""
    reward: QueryRewardSettings = QueryRewardSettings()


class SemiDqgSettings(RunSettings):
    data: QueryData = QueryData()
    model: str = "google-t5/t5-small"
    """The pretrained sequence-to-sequence model that QP and RA start from: a hub name or a folder."""
    dropout: float | None = Field(None, ge=0, lt=1)
    """Dropout in Stages 1 and 2. Default: the model's own. Stage 3 has none."""
    input: InputSettings = InputSettings()
    supervised: Schedule = Schedule(epochs=3)
    pseudo_label: PseudoLabelSettings = PseudoLabelSettings(learning_rate=1e-4)
    reinforce: ReinforceSettings = ReinforceSettings(learning_rate=5e-5, batch_size=32)
