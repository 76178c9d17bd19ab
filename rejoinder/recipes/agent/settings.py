from pydantic import Field, PositiveInt

from rejoinder.policies.settings import ChatSettings
from rejoinder.rewards.settings import CreditSettings
from rejoinder.runs.settings import RunSettings, Schedule
from rejoinder.settings import CODE_NAME, Settings


class EnvironmentSettings(Settings):
    source: str | None = Field(None, pattern=CODE_NAME)
    """`file.py:name` of a class with `reset`, `respond` and `get_reward`."""
    user: str | None = Field(None, pattern=CODE_NAME)
    """In its place, `file.py:name` of a function that speaks for the user."""
    data: str | None = None
    """A file or a folder that samplers are sent. The class is given its path."""
    turns: PositiveInt = 5
    """Most agent turns in an episode."""


class EpisodeSettings(Schedule):
    episodes: int = Field(8, ge=2)
    """Episodes that are played from each task. Each is measured against their mean."""
    max_ratio: float = Field(2.0, ge=1)
    """Cap on the importance ratio of a reply that older weights sampled."""
    returns: CreditSettings = CreditSettings()


class AgentRunSettings(RunSettings):
    MODELS = ("agent.model",)
    CODE = (*RunSettings.CODE, "environment.source", "environment.user")
    CODE_DATA = (*RunSettings.CODE_DATA, "environment.data")

    agent: ChatSettings = ChatSettings(
        model="HuggingFaceTB/SmolLM2-135M-Instruct", prompt_tokens=1024, reply_tokens=128
    )
    environment: EnvironmentSettings = EnvironmentSettings()
    reinforce: EpisodeSettings = EpisodeSettings(learning_rate=1e-5, batch_size=8)
