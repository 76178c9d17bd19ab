from typing import Self

from pydantic import Field, NonNegativeFloat, PositiveInt, model_validator

from rejoinder.environments.settings import EnvironmentSettings, UserSettings
from rejoinder.policies.settings import ChatSettings
from rejoinder.rewards.settings import CreditSettings, EpisodeRewardSettings
from rejoinder.runs.settings import RunSettings, Schedule
from rejoinder.search.settings import SearchSettings


class SupervisedSettings(Schedule):
    enabled: bool = True
    """Learn the assistant's replies and tool calls in the logs first, if they have any."""


class EpisodeSettings(Schedule):
    enabled: bool = True
    """Go on to reinforcement learning."""
    episodes: int = Field(8, ge=2)
    """Episodes that are played from each task. Each is measured against their mean."""
    max_ratio: float = Field(2.0, ge=1)
    """Cap on the importance ratio of a reply that older weights sampled."""
    returns: CreditSettings = CreditSettings()


class AgentRunSettings(RunSettings):
    FILES = (*RunSettings.FILES, "search.pages")
    MODELS = ("agent.model", "user.model", "user.prompted")
    CODE = (
        *RunSettings.CODE,
        *("environment.source", "environment.tools", "search.function"),
        *("user.function", "user.measured_with", "reward.functions"),
    )
    CODE_DATA = (*RunSettings.CODE_DATA, "environment.data", "environment.producer", "search.data", "reward.weasul")

    agent: ChatSettings = ChatSettings(
        model="HuggingFaceTB/SmolLM2-135M-Instruct", prompt_tokens=1024, reply_tokens=128, window=200
    )
    environment: EnvironmentSettings = EnvironmentSettings()
    search: SearchSettings = SearchSettings()
    user: UserSettings = UserSettings()
    reward: EpisodeRewardSettings = EpisodeRewardSettings()
    supervised: SupervisedSettings = SupervisedSettings(learning_rate=2e-5, batch_size=8)
    user_training: Schedule = Schedule(learning_rate=2e-5, batch_size=8)
    reinforce: EpisodeSettings = EpisodeSettings(learning_rate=1e-5, batch_size=8)
    measured_tasks: PositiveInt = 200
    """The most validation tasks, and the most test tasks, that a run plays."""
    measured_temperature: NonNegativeFloat = 0
    """The agent's temperature when it is measured. At 0 it decodes greedily."""

    @model_validator(mode="after")
    def _fit_together(self) -> Self:
        if not self.agent.model:
            raise ValueError("agent.model must name a Hugging Face model")
        if self.environment.producer and not self.search.pages:
            raise ValueError("environment.producer needs search.backend and search.pages")
        return self

    @property
    def user_side(self) -> ChatSettings:
        own = {"model": self.user.model or self.agent.model, "temperature": self.user.temperature}
        return self.agent.model_copy(update=own | {"user_prompt": self.user.prompt})
