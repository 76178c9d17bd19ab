"""An assistant's environment, users and rewards on some workers. A run and the commands that use a model share it."""

import tempfile
from collections.abc import Mapping, Sequence
from operator import attrgetter
from pathlib import Path
from typing import Any

from rejoinder.actors.sharing import SharedFolder
from rejoinder.actors.weights import Snapshot
from rejoinder.actors.worker import Part
from rejoinder.data.records import Entry, Turn
from rejoinder.environments.play import Play
from rejoinder.environments.users import EndpointUser, FunctionUser, Users
from rejoinder.environments.world import World
from rejoinder.errors import RejoinderError
from rejoinder.policies.chat.model import ChatModel
from rejoinder.policies.chat.template import teach_tools
from rejoinder.policies.engine.model_check import check_model
from rejoinder.policies.episodes import Groups
from rejoinder.policies.speakers import ModelSpeaker
from rejoinder.recipes.agent.settings import AgentRunSettings
from rejoinder.recipes.pretrained import gather_language_model
from rejoinder.rewards.custom import CustomReward
from rejoinder.rewards.outcomes import OwnReward, RubricJudge
from rejoinder.rewards.scoring import Scoring
from rejoinder.runs.job import Workers, play_and_score, share_code
from rejoinder.user_code import short_name

_TASKS_AT_ONCE = 48


class Scene:
    def __init__(self, settings: AgentRunSettings, workers: Workers) -> None:
        self.settings, self.workers, self.fixed = settings, workers, Snapshot()
        """`fixed` has the weights of the models that do not learn from the episodes."""
        own, search = settings.environment, None
        if own.producer:
            from rejoinder.recipes.agent.borrowed import search_tool

            search = search_tool(own.producer, settings.search, workers)
        source = self._code("environment", own.source) if own.source else None
        self._world = own, source, {name: self._code("tool", name) for name in own.tools}, search
        self.alone = Part(World, *self._world, None)
        """The environment with no simulated user."""
        self.schemas: list[Entry]
        self.schemas, self.speaks, has_reward = workers.samplers.run(
            attrgetter("schemas", "speaks", "rewards"), self.alone
        )
        self.users = self._named_users()
        self.rewards, self.weights = self._rewards()
        self.has_reward = bool(self.rewards) or has_reward or self.speaks

    def _code(self, kind: str, name: str) -> Part:
        return share_code(kind, name, self.settings.environment.data, self.workers.scratch, self.workers.cluster)

    def gather(self, name: str, tools: bool = False) -> SharedFolder:
        """Fetch a model and try it on a few tokens. With `tools`, its template will be one that has them."""
        chat, folder = self.settings.agent, Path(tempfile.mkdtemp(dir=self.workers.scratch)) / "model"
        gather_language_model(name, folder)
        check_model(name, folder, chat.prompt_tokens, chat.reply_tokens, "agent.prompt_tokens")
        if tools:
            teach_tools(folder)
        return SharedFolder(folder, self.workers.cluster)

    def prompted_user(self, name: str) -> Part:
        side = self.settings.user_side.model_copy(update={"lora_rank": None})
        return Part(ModelSpeaker, Part(ChatModel, self.gather(name), side, self.settings.user.fields), "user")

    def _named_users(self) -> dict[str, Part]:
        own = self.settings.user
        users = {"prompted": self.prompted_user(own.prompted)} if own.prompted else {}
        users |= {"endpoint": Part(EndpointUser, own)} if own.endpoint.url else {}
        users |= {"function": Part(FunctionUser, self._code("user", own.function))} if own.function else {}
        if users and self.speaks:
            raise RejoinderError("environment.source has a `user_reply`, so no other user can be named.")
        return users

    def _rewards(self) -> tuple[dict[str, Any], dict[str, float]]:
        own, custom, workers = self.settings.reward, self.settings.custom_reward, self.workers
        names = [*map(short_name, own.functions)]
        taken = [*names, "outcome", "turn", "judge", "custom", "quality", "estimator"]
        names = [f"{name}{at}" if taken.count(name) > 1 else name for at, name in enumerate(names, 1)]
        rewards = {
            name: Part(OwnReward, self._code("reward", each)) for name, each in zip(names, own.functions, strict=True)
        }
        if custom.function:
            code = share_code("reward", custom.function, custom.data, workers.scratch, workers.cluster)
            rewards["custom"] = Part(CustomReward, code)
        if own.weasul:
            from rejoinder.recipes.agent.borrowed import turn_rewards

            graders, self.fixed = turn_rewards(own.weasul, workers)
            rewards |= graders
        if own.judge.url:
            rewards["judge"] = Part(RubricJudge, own.judge)
        others = {
            "custom": custom.weight,
            "judge": own.judge.weight,
            "quality": own.quality,
            "estimator": own.estimator,
        }
        return rewards, dict(zip(names, own.weights, strict=False)) | others

    def world(self, measuring: bool = False) -> Part:
        """Return the environment with its users, or with the one that is kept for measuring if there is one."""
        own, users = self.settings.user, self.users
        shares: Mapping[str, float] = own.shares.model_dump()
        if measuring and own.measured_with:
            users = {"measured_with": Part(FunctionUser, self._code("user", own.measured_with))}
        if users and not any(shares.get(name, 1) for name in users):
            raise RejoinderError("user.shares gives every user the weight 0.")
        return Part(World, *self._world, Part(Users, users, shares)) if users else self.alone

    def play(self, agent: Part, world: Any, episodes: int = 1, temperature: float | None = None) -> Part:
        speaker = Part(ModelSpeaker, agent, "assistant", None, temperature)
        return Part(Play, speaker, world, self.settings.environment.turns, episodes)

    def scoring(self) -> Part:
        return Part(Scoring, self.rewards, self.weights)

    def run(self, play: Part, score: Part, tasks: Sequence[Turn], weights: Snapshot, seed: int) -> Groups:
        own = self.workers
        return play_and_score(own.samplers, play, own.rewards, score, tasks, self.fixed | weights, seed, _TASKS_AT_ONCE)
