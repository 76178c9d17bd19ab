"""WeaSuL's models, speakers and rewards, as parts that any worker can build."""

from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

from rejoinder.actors.sharing import SharedFolder
from rejoinder.actors.worker import Part
from rejoinder.environments.endings import ImpatientUser
from rejoinder.policies.chat.model import ChatModel
from rejoinder.policies.engine.sentences import SentenceEncoder
from rejoinder.policies.engine.vocabulary import Vocabulary
from rejoinder.policies.settings import AgentSettings, SelfPlaySettings
from rejoinder.policies.speakers import DialoguePolicy, ModelSpeaker
from rejoinder.policies.weasul.history_encoder import HistoryEncoder
from rejoinder.policies.weasul.model import DialogueModel
from rejoinder.rewards.settings import QualitySettings
from rejoinder.rewards.weasul.estimator import Estimator
from rejoinder.rewards.weasul.grading import Grader
from rejoinder.rewards.weasul.quality import Agent, Modules


class Side(NamedTuple):
    """The agent or the user simulator."""

    folder: SharedFolder | Path
    """A Hugging Face model's, or one that holds the built-in model's vocabulary."""
    settings: AgentSettings
    vector_size: int
    exported: bool = False
    """A Hugging Face model's folder then has the trained weights, and no others are loaded into it."""


def _policy(folder: Path, settings: AgentSettings, vector_size: int, exported: bool) -> DialoguePolicy:
    if not settings.model:
        return DialogueModel(settings, vector_size, Vocabulary.load(folder))
    return ChatModel(folder, settings).requires_grad_(False) if exported else ChatModel(folder, settings)


def _agent(in_context: bool, folder: Path, settings: AgentSettings, vector_size: int, exported: bool) -> Agent:
    policy = _policy(folder, settings, vector_size, exported)
    return Agent(
        policy, policy if isinstance(policy, HistoryEncoder) else HistoryEncoder(settings, vector_size), in_context
    )


class Parts:
    def __init__(
        self,
        sentences: SharedFolder | Path,
        agent: Side,
        user: Side,
        self_play: SelfPlaySettings,
        in_context: bool = False,
    ) -> None:
        """With `in_context`, the estimator's action is the encoder's row for a reply, and not its sentence vector."""
        self.sides, self.self_play, self.sentences = (agent, user), self_play, Part(SentenceEncoder, sentences)
        self.agent, self.reference = (Part(_agent, in_context, *agent, weights=name) for name in ("agent", "reference"))
        self.policy, self.user = Part(attrgetter("policy"), self.agent), Part(_policy, *user, weights="user")
        # The modules load an agent's weights, without the memory of a language model.
        own_encoder = (Modules, Part(HistoryEncoder, agent.settings, agent.vector_size), in_context)
        self.modules = Part(*(own_encoder if agent.settings.model else (_agent, in_context, *agent)), weights="modules")
        width = agent.settings.width
        self.estimator = Part(Estimator, width, width if in_context else agent.vector_size, weights="estimator")
        self.speaker = Part(ModelSpeaker, self.policy, "assistant", self.sentences)
        self.environment = Part(ImpatientUser, Part(ModelSpeaker, self.user, "user", self.sentences), self_play)
        self.quality = Part(partial, Grader.reward, Part(Grader, self.modules, QualitySettings()), self.sentences)
