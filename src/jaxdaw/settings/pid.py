"""Settings of searching for a control law by its return."""

from collections.abc import Iterator
from typing import Any, ClassVar

from jaxdaw.settings.effects import Inert, Situation
from jaxdaw.settings.episodes import LONGEST_EPISODE
from jaxdaw.settings.fields import setting, settings_class


@settings_class
class PID:
    """A sparse control law, with P, I and D terms on tracked errors, which CMA-ES finds by its return."""

    name: ClassVar[str] = "pid"
    implementation: ClassVar[str] = "jaxdaw.agents.pid.agent:PIDAgent"
    learns_in_raw_units: ClassVar[bool] = True
    races: ClassVar[bool] = True
    matches_teacher: ClassVar[bool] = True
    has_replay: ClassVar[bool] = False
    parts: ClassVar[tuple[str, ...]] = ("teacher",)
    often_changed: ClassVar[str] = "max_numbers tolerance max_tests episodes"
    memory_hints: ClassVar[dict[str, str]] = {"recent": "agent.stage_ticks", "rollouts": "agent.population"}
    tiny: ClassVar[dict[str, Any]] = {
        "envs": 4,
        "population": 4,
        "episodes": 1,
        "heats": 1,
        "stage_ticks": 2,
        "episode_steps": 1,
        "rounds": 1,
    }

    max_numbers: int = setting(
        30, "Terms are dropped until the law has at most so many numbers, whatever that costs.", at_least=1
    )
    tolerance: float = setting(
        0.005, "The share of the return that may be given up for fewer terms or rounder numbers.", at_least=0, at_most=1
    )
    max_tests: int = setting(3, "The most tests in the tree that schedules the gains.", at_least=0, at_most=7)
    step_size: float = setting(
        0.06, "The first spread of the search, in half-ranges of the action. Restarts try others.", above=0, at_most=100
    )
    envs: int = setting(128, "Parallel copies of the environment for each seed.", at_least=1, at_most=2**16)
    population: int = setting(32, "Laws in a generation.", at_least=4, at_most=1024)
    episodes: int = setting(4, "The fewest episodes that each law plays in a generation.", at_least=1, at_most=256)
    heats: int = setting(
        1,
        "Rounds of play in a generation. In each after the first, the better half of the laws plays twice as many "
        "episodes.",
        at_least=1,
        at_most=8,
    )
    # Episodes are often a multiple of 100 steps, and a generation takes one more tick to start them.
    stage_ticks: int = setting(
        202, "Ticks that the laws play before the search reads the results.", at_least=1, at_most=2**16
    )
    episode_steps: int = setting(
        LONGEST_EPISODE, "A law is judged on at most this many steps of an episode.", at_least=1, at_most=2**30
    )
    rounds: int = setting(4, "Rounds of imitating a teacher, before the search.", at_least=1, at_most=32)

    def inert_fields(self, situation: Situation) -> Iterator[Inert]:
        if not situation.has_teacher:
            yield Inert("rounds", "there is no teacher to imitate")
