from typing import Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from rejoinder.data.settings import ReadSettings
from rejoinder.policies.settings import AgentSettings, SelfPlaySettings
from rejoinder.rewards.settings import Module, QualitySettings, ReturnSettings
from rejoinder.runs.settings import DataSettings, RunSettings, Schedule


class WordVectors(ReadSettings):
    word_vectors: str | None = None
    """For the embedding metrics: a text file with a word and its vector a line. Default: the sentence encoder's own."""


class DialogueData(WordVectors, DataSettings):
    pretrain: str | None = None
    """A second corpus, which the agent, its modules and the user learn from first."""
    dialogues: PositiveInt = 200_000
    """Budget of dialogues from `train`, and again from `pretrain`, drawn uniformly."""
    measured_dialogues: PositiveInt | None = None
    """Measure only the first so many validation and test dialogues, which spares a large model's time."""


class SupervisedSettings(Schedule):
    both_speakers: bool = True
    """The built-in agent learns from the user's turns too, knowing whose they are."""


class UserSettings(Schedule):
    from_agent: bool = True
    """Start the user simulator from the agent, if it is the same model. Otherwise it needs a longer schedule."""
    model: str | None = None
    """A Hugging Face model for the user simulator, or `built-in`. Default: the agent's, with its `lora_rank`."""
    lora_rank: PositiveInt | None = None
    """As `agent.lora_rank`, for `user.model`."""

    @model_validator(mode="after")
    def _adapters_need_a_model(self) -> Self:
        if self.lora_rank and self.model in (None, "built-in"):
            raise ValueError("lora_rank needs a Hugging Face model")
        return self


class WeakSupervisionSettings(Schedule):
    enabled: bool = True
    """Run this stage."""
    seed: int | None = None
    """Seeds this stage alone, so that its repeats share the supervised one. Default: the run's."""
    modules: tuple[Module, ...] = ("relevance", "coherence", "flow")
    """The quality modules whose scores grade replies. Validation always uses all three."""
    actions: Literal["sentence", "in_context"] = "sentence"
    """The estimator's action: a reply's sentence vector as in the paper, or the encoder's row for it."""
    corrupted_pairs: bool = False
    """The estimator also learns from a corrupted form of each human reply, as the modules grade it."""
    policy_weight: NonNegativeFloat = 1.0
    """The policy gradient against the supervised loss. 0 gives the same supervised steps with no weak supervision."""
    max_ratio: float = Field(2.0, ge=1)
    """Cap on the importance ratio of a reply that older weights sampled."""
    estimator_learning_rate: PositiveFloat = 1e-3
    """The reward estimator's peak learning rate."""
    estimator_penalty: NonNegativeFloat = 0.5
    """Weight of f² in the estimator's loss."""
    estimator_log_z: bool = True
    """Keep log Z of Eq. 8 in the estimator's loss. Without it the gradient is Eq. 10, and f grows without bound."""
    estimator_warmup: NonNegativeInt = 10
    """Stages before the policy follows the estimator. EWC anchors the estimator where they leave it."""
    ewc: NonNegativeFloat = 0.4
    """λ of elastic weight consolidation, on the policy and the estimator."""
    user_ewc: NonNegativeFloat = 0.0
    """λ of elastic weight consolidation on the user simulator, as the paper has it."""
    select: Literal["reward", "perplexity"] = "reward"
    """Keep the best validation reward within `perplexity_tolerance`, or the best perplexity as in the paper."""
    perplexity_tolerance: NonNegativeFloat = 0.05
    """How far perplexity may rise over the supervised agent's. If every checkpoint is past that, the best is drawn
    back towards the supervised weights."""
    returns: ReturnSettings = ReturnSettings()

    @model_validator(mode="after")
    def _every_turn_has_a_score(self) -> Self:
        if not set(self.modules) - {"flow"}:
            raise ValueError("modules needs relevance or coherence: an agent's first turn has no flow")
        return self


class WeaSuLSettings(RunSettings):
    FILES = (*RunSettings.FILES, "data.pretrain", "data.word_vectors")
    MODELS = ("sentence_encoder", "agent.model", "agent.start_from", "user.model")

    data: DialogueData = DialogueData()
    sentence_encoder: str = "sentence-transformers/all-MiniLM-L6-v2"
    """The frozen Sentence-BERT model: a hub name or a folder."""
    starters: PositiveInt = 500
    """Dialogues of the validation and test files whose openings start the conversations that are measured."""
    agent: AgentSettings = AgentSettings()
    quality: QualitySettings = QualitySettings()
    self_play: SelfPlaySettings = SelfPlaySettings()
    pretrain: Schedule = Schedule(learning_rate=1e-3)
    modules: Schedule = Schedule(epochs=3, max_steps=2000, learning_rate=1e-3, validations=1)
    supervised: SupervisedSettings = SupervisedSettings(epochs=4, learning_rate=1e-3)
    user: UserSettings = UserSettings(epochs=0.5, learning_rate=2e-4, validations=1)
    weak_supervision: WeakSupervisionSettings = WeakSupervisionSettings(learning_rate=1e-4, batch_size=32)

    @model_validator(mode="after")
    def _samples_need_siblings(self) -> Self:
        if self.self_play.samples == 1 and self.weak_supervision.returns.baseline:
            raise ValueError("self_play.samples must be 0, or at least 2: a sample's baseline is its siblings' mean")
        return self

    @property
    def user_side(self) -> AgentSettings:
        if self.user.model is None:
            return self.agent
        model = None if self.user.model == "built-in" else self.user.model
        start = None if model else self.agent.start_from
        return self.agent.model_copy(update={"model": model, "lora_rank": self.user.lora_rank, "start_from": start})

    @property
    def user_from_agent(self) -> bool:
        return self.user.from_agent and self.user_side == self.agent
