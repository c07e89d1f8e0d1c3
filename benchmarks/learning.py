"""Trains presets on seeds and tasks that they were not tuned on, and prints their final returns.

    ./run python benchmarks/learning.py [NAME ...]

A name picks every trial that starts with it. Presets were tuned on seeds and maze layouts below 100.
"""

import sys
from pathlib import Path

from maze_solver import shortest_path
from measurement import Figures, Measurement, try_out
from trials import points_of, returns_of, trained, trial

import jaxdaw
from jaxdaw.settings.config import Config
from jaxdaw.settings.sources import build_config

UNSEEN = (
    "gymnasium/FrozenLake-v1",
    "gymnasium/Blackjack-v1",
    "gymnasium/Taxi-v4",
    "gymnax/Catch-bsuite",
    "gymnax/UmbrellaChain-bsuite",
    "gymnax/FourRooms-misc",
    "gymnax/DeepSea-bsuite",
)
UNSEEN_CONTINUOUS = "gymnax/Reacher-misc"
SMALL_MEMORY = ("gymnax/MemoryChain-bsuite", "popgym-VelocityOnlyCartpoleEasy-v0", "benchmarks.corridor:Corridor")
HARD = {
    "RepeatPreviousMedium": ("lru", 0.9),
    "RepeatPreviousHard": ("lru", 0.5),
    "RepeatFirstMedium": ("gru", 0.9),
    "CountRecallMedium": ("mamba2", 0),
    "AutoencodeEasy": ("lru", 0),
    "ConcentrationEasy": ("lru", 0.3),
    "NoisyPositionOnlyCartPoleMedium": ("gru", 0.6),
}
"""Each task's best memory in the sweep, and the return that is required of it."""
AS_IN_SWEEP = {"steps": 400_000, "eval_steps": 400_000, "agent.gradients_through_time": False}
REMEMBERING = ("recurrent-dqn", "recurrent-ppo", "r2d2")


def on_popgym(preset: str, task: str, memory: str, required: float, seeds: int = 2, **budget: int) -> Measurement:
    """The sweep chose the memory on seed 100."""
    changes = {"env": f"popgym/{task}", "agent.memory": memory, **budget}
    return trial(preset, seeds, required, changes, twin=f"popgym-{task}-v0", seed=200)


def untrained(env: str) -> Measurement:
    """The floor for an unseen task: a fresh actor is nearly uniform over the allowed actions."""
    agent = jaxdaw.PPO(actor={"hidden": ()}, actor_optimiser={"learning_rate": 0}, rollout_ticks=1, minibatches=1)
    config = build_config(agent, {"env": env, "steps": 1})
    return Measurement(
        f"untrained {env}",
        lambda: [config],
        lambda folder: {"returns": returns_of(trained(config, folder).run, greedy=False)},
    )


def mazes() -> Measurement:
    def configs() -> list[Config]:
        return [build_config("dqn/maze", {"seed": n, "env_options": {"layout": n}}) for n in range(100, 110)]

    def measure(folder: Path) -> Figures:
        runs, seconds = zip(*(trained(config, folder / str(config.seed)) for config in configs()), strict=True)
        episodes = [run.evaluate(1) for run in runs]
        return {
            "paths": [episode.lengths.item() if episode.terminated.item() else None for episode in episodes],
            "shortest": [shortest_path(run.seeds[0]) for run in runs],
            "seconds": seconds,
        }

    def is_met(figures: Figures) -> bool:
        return sum(bool(path) and s < 60 for path, s in zip(figures["paths"], figures["seconds"], strict=True)) >= 9

    return Measurement("mazes", lambda: configs()[:1], measure, is_met)


MEASUREMENTS = (
    trial("dqn/cartpole", 10, 475, twin="gymnasium/CartPole-v1", seed=200),
    trial("qr-dqn", 5, None, {"env": "CartPole-v1"}),
    trial("dqn/minatar-breakout", 3, 9),
    trial("dqn/minatar-breakout", 3, None, {"steps": 2_000_000}),
    trial("benchmarks/pixel_catch.yaml", 1, 0.95, seed=200),
    mazes(),
    trial("dqn/maze-paper", 2),
    trial("pqn/minatar-breakout", 3),
    trial("ppo/cartpole", 5, 495, twin="gymnasium/CartPole-v1"),
    trial("ppo/acrobot", 5, -85, twin="gymnasium/Acrobot-v1"),
    trial("ppo/pendulum", 5, -200, twin="gymnasium/Pendulum-v1"),
    trial("ppo/mountaincar-continuous", 5, 90, twin="gymnasium/MountainCarContinuous-v0"),
    trial("ppo/lunarlander", 5, 230, seed=300),
    trial("ppo/minatar-breakout", 3, 20, seed=200),
    trial("sac/pendulum", 5, -175, twin="gymnasium/Pendulum-v1"),
    trial("sac/lunarlander-continuous", 2, 230, seed=200),
    trial("sac/hopper", 2, 2000),
    trial("sympol/cartpole", 5, 495, seed=200),
    trial("sympol/acrobot", 5, -85, seed=200),
    trial("sympol/mountaincar-continuous", 5, 90, seed=200),
    trial("sympol/pendulum", 5, -323, seed=300),
    trial("sympol/lunarlander", 5, 150),
    *(trial(f"sympol/{task}", 3, 0.93) for task in ("empty-random", "doorkey", "lavagap-s5")),
    trial("sympol/lavagap-s7", 3, seed=200),
    trial("sympol/distshift", 3),
    *points_of("trees"),
    trial("recurrent-dqn/repeat-previous", 3, 0.95, twin="popgym-RepeatPreviousEasy-v0"),
    trial("recurrent-dqn/repeat-first", 3, 0.95, twin="popgym-RepeatFirstEasy-v0"),
    trial("recurrent-dqn/position-cartpole", 3, 0.95),
    trial("recurrent-dqn/count-recall", 3),
    trial("recurrent-ppo/position-cartpole", 3, 0.95, seed=200),
    *points_of("tapes-and-segments"),
    *points_of("s5"),
    *points_of("popgym"),
    *(trial("recurrent-ppo/popgym", 1, None, {"env": f"popgym/{task}"} | AS_IN_SWEEP) for task in HARD),
    *(on_popgym("recurrent-dqn/popgym", task, memory, required) for task, (memory, required) in HARD.items()),
    on_popgym("recurrent-dqn/popgym", "ConcentrationEasy", "lru", 0.3, seeds=1, steps=7_680_000),
    on_popgym("recurrent-ppo/popgym", "ConcentrationEasy", "lru", 0.3),
    trial("recurrent-dqn/t-maze", 2, 0.95, seed=300),
    *(
        trial(f"r2d2/{task}", 3, 0.9, {"agent.memory": memory}, seed=seed)
        for task, seed in (("position-cartpole", 100), ("repeat-previous", 300))
        for memory in ("lstm", "lru")
    ),
    trial("r2d2/doorkey", 3, 0.9, seed=300),
    trial("r2d2/short-sequences", 3, seed=300),
    *points_of("r2d2-states"),
    *points_of("r2d2-noise"),
    trial("tandem/cartpole", 10, 400, seed=200),
    trial("tandem/cartpole", 10, None, {"agent.passive.loss": "cql"}, seed=200),
    *points_of("tandem"),
    trial("tandem/minatar-breakout", 2),
    *map(untrained, (*UNSEEN, UNSEEN_CONTINUOUS)),
    *(trial(agent, 2, None, {"env": env}) for agent in ("dqn", "pqn", "ppo") for env in UNSEEN),
    trial("ppo", 2, None, {"env": UNSEEN_CONTINUOUS}),
    *(trial("sympol", 2, None, {"env": env}) for env in (*UNSEEN, UNSEEN_CONTINUOUS) if env.startswith("gymnax/")),
    *(trial(agent, 2, None, {"env": env}, seed=300) for agent in REMEMBERING for env in SMALL_MEMORY),
)

if __name__ == "__main__":
    sys.exit(try_out(MEASUREMENTS, sys.argv[1:]))
