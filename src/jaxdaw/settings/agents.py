"""Which agents exist: the built-in ones, and those that other packages register."""

from collections.abc import Mapping
from importlib.metadata import entry_points
from typing import Any, ClassVar, NamedTuple, Protocol

from jaxdaw.errors import unknown
from jaxdaw.settings.baseline import Baseline
from jaxdaw.settings.distil import Distil
from jaxdaw.settings.dqn import DQN
from jaxdaw.settings.off_policy import BC, CQL, IQL, SAC
from jaxdaw.settings.pid import PID
from jaxdaw.settings.ppo import PPO
from jaxdaw.settings.pqn import PQN
from jaxdaw.settings.r2d2 import R2D2
from jaxdaw.settings.recurrent_dqn import RecurrentDQN
from jaxdaw.settings.spellings import canonical, respelt
from jaxdaw.settings.tandem import Tandem
from jaxdaw.settings.tree_search import TreeSearch

ENTRY_POINT_GROUP = "jaxdaw.agents"


class AgentSettings(Protocol):
    """What the settings of every agent declare, beside their own fields and any of the `Traits`."""

    name: ClassVar[str]
    implementation: ClassVar[str]
    """The agent's class, as `module:Name`. It is named, not imported, to keep JAX out of settings."""

    @property
    def envs(self) -> int: ...


class Traits(NamedTuple):
    parts: tuple[str, ...] = ()
    """The Python objects that a user may pass in place of the agent's own."""
    policy_parts: tuple[str, ...] = ()
    """Those that loading a policy needs."""
    often_changed: str = "envs gamma"
    """The settings that help shows first, with spaces between."""
    tiny: Mapping[str, Any] = {}
    """The changes that `--debug` makes."""
    memory_hints: Mapping[str, str] = {}
    """What to lower when memory is short, by part of the name of the largest array in the state."""
    main_policy: str | None = None
    """Another name for the main policy as training left it."""
    spare_policies: tuple[str, ...] = ()
    """Those that are saved, but neither evaluated during training nor shown beside the main one."""
    envs_setting: str = "agent.envs"
    """The one that sets `envs`, for messages."""
    copies: int | None = None
    """More copies of the environment than `envs`. Only the first `envs` count as steps, and are logged."""
    freezes_replay: bool = False
    """Whether replay stops filling at some point, so that a checkpoint must hold it."""
    learns_from_data: bool = False
    offline_implementation: str | None = None
    """The agent that takes the usual one's place in a run on a dataset."""
    also_starts_from: tuple[str, ...] = ()
    """Other agents whose runs it can be fine-tuned from."""
    matches_teacher: bool = False
    """Whether a run fails if it ends behind its teacher."""
    races: bool = False
    """Whether it ranks candidates on starts of its own choosing, by the part `fitness` if it is given one."""
    learns_in_raw_units: bool = False
    """Whether what it learns means the same however a release scales observations and actions."""


def traits(settings: AgentSettings | Baseline) -> Traits:
    return Traits(**{name: getattr(settings, name) for name in Traits._fields if hasattr(settings, name)})


_BUILT_IN: dict[str, type[AgentSettings]] = {
    agent.name: agent
    for agent in (DQN, PQN, PPO, SAC, BC, IQL, CQL, Distil, RecurrentDQN, R2D2, Tandem, TreeSearch, PID)
}


def agent_names() -> list[str]:
    return [*_BUILT_IN, *sorted(entry_points(group=ENTRY_POINT_GROUP).names)]


def default_agent(name: object) -> AgentSettings | Baseline:
    """The default settings of what a config names under `agent`."""
    wanted = canonical(name).replace("_", "-")
    if wanted == Baseline.name:
        return Baseline()
    if wanted not in _BUILT_IN:
        wanted = respelt(wanted, agent_names())
    if wanted in _BUILT_IN:
        return _BUILT_IN[wanted]()
    registered = entry_points(group=ENTRY_POINT_GROUP)
    if str(name) not in registered.names:
        raise unknown("agent", name, agent_names())
    return registered[str(name)].load()()
