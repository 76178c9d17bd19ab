"""Settings of an agent's environment. They import no torch, so that a mistake in them is reported at once."""

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from rejoinder.endpoints import EndpointSettings
from rejoinder.settings import CODE_NAME, CodeNames, Settings


class EnvironmentSettings(Settings):
    source: str | None = Field(None, pattern=CODE_NAME)
    """`file.py:name` of a class whose public methods are tools. Each episode has its own object."""
    tools: CodeNames = ()
    """`file.py:name` of each function that the agent may call. It needs type annotations and a docstring."""
    producer: str | None = None
    """A trained query producer. The agent then has the tool `search`, over the index that `search.*` names."""
    data: str | None = None
    """A file or a folder that actors are sent. Each of your classes is given its path."""
    turns: PositiveInt = 5
    """The most replies that the agent gives the user in an episode."""
    calls: PositiveInt = 8
    """Most tool calls in an episode. One more ends it."""
    tool_seconds: PositiveFloat = 30
    """A call that takes longer is answered with an error."""
    concurrency: PositiveInt = 8
    """Most episodes whose tools one simulator runs at a time. With 1, your tools need not be thread-safe."""


class Shares(Settings):
    """How often each user is met, among those that there are."""

    learned: NonNegativeFloat = 1
    """The weight of the user that learned from the logs."""
    prompted: NonNegativeFloat = 1
    """The weight of `user.prompted`."""
    endpoint: NonNegativeFloat = 1
    """The weight of `user.endpoint`."""
    function: NonNegativeFloat = 1
    """The weight of `user.function`."""


class UserSettings(Settings):
    learn: bool | None = None
    """Train a model on the users' side of the logs. Default: if they answer a reply, and no other user is named."""
    model: str | None = None
    """The Hugging Face model that the learned user starts from. Default: `agent.model`."""
    prompted: str | None = None
    """A Hugging Face model that plays the user from `user.prompt` alone."""
    endpoint: EndpointSettings = EndpointSettings()
    function: str | None = Field(None, pattern=CODE_NAME)
    """`file.py:name` of a function from the messages and the record to the user's next message."""
    measured_with: str | None = Field(None, pattern=CODE_NAME)
    """A function of that kind which training never meets. Validation and test figures are then measured with it."""
    shares: Shares = Shares()
    prompt: str = (
        "You are the user, talking with an assistant. Write only your next message. Once you are done, write [END]."
    )
    """The system message of a model that plays the user."""
    fields: tuple[str, ...] = ("persona", "goal")
    """The fields of the record that follow `user.prompt`."""
    temperature: PositiveFloat = 0.7
    """The sampling temperature of a model that plays the user."""
