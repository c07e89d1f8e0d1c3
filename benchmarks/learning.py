"""Trains presets on seeds and tasks that they were not tuned on, and prints their final returns.

    ./run python benchmarks/learning.py [NAME ...]

A name picks every trial that starts with it. Presets were tuned on seeds and maze layouts below 100.
"""

import statistics
import sys
from pathlib import Path

from maze_solver import shortest_path
from measurement import Figures, Measurement, try_out
from trials import points_of, returns_of, trained, trial, trial_of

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
ALL_UNSEEN = (*UNSEEN, UNSEEN_CONTINUOUS)
SMALL_MEMORY = ("gymnax/MemoryChain-bsuite", "popgym-VelocityOnlyCartpoleEasy-v0", "benchmarks.corridor:Corridor")
HARD = {
    "RepeatPreviousMedium": "lru",
    "RepeatPreviousHard": "lru",
    "RepeatFirstMedium": "gru",
    "CountRecallMedium": "mamba2",
    "AutoencodeEasy": "lru",
    "ConcentrationEasy": "lru",
    "NoisyPositionOnlyCartPoleMedium": "gru",
}
"""Each task's best single model in the sweep."""
SINGLE_MODEL_STEPS = 1_536_000
SWEPT_LRU = {"kind": "lru", "size": 128, "layers": 2}
AS_IN_SWEEP = {"steps": 400_000, "eval_steps": 400_000, "agent.gradients_through_time": False}
REMEMBERING = ("recurrent-dqn", "recurrent-ppo", "r2d2")


def on_popgym(preset: str, task: str, memory: str, seeds: int = 2, seed: int = 200, **budget: int) -> Measurement:
    """The sweep chose each task's single model on seed 100, so this starts later."""
    model = SWEPT_LRU if (preset, memory) == ("recurrent-dqn/popgym", "lru") else memory
    steps = {} if memory == "hybrid" else {"steps": SINGLE_MODEL_STEPS}
    changes = {"env": f"popgym/{task}", "agent.memory": model, "seed": seed, "seeds": seeds, **steps, **budget}
    name = " ".join([preset, changes["env"], memory, *map(str, budget.values())])
    return trial_of(name, lambda: build_config(preset, changes), twin=f"popgym-{task}-v0")


def untrained(env: str) -> Measurement:
    """The floor for an unseen task: a fresh actor is nearly uniform over the allowed actions."""
    agent = jaxdaw.PPO(actor={"hidden": ()}, actor_optimiser={"learning_rate": 0}, rollout_ticks=1, minibatches=1)
    config = build_config(agent, {"env": env, "steps": 1})

    def measure(folder: Path) -> Figures:
        return {"returns": returns_of(trained(config, folder).run, greedy=False)}

    return Measurement(f"untrained {env}", lambda: [config], measure)


def mazes() -> Measurement:
    def configs() -> list[Config]:
        return [build_config("dqn/maze", {"seed": n, "env_options": {"layout": n}}) for n in range(700, 730)]

    def measure(folder: Path) -> Figures:
        figures = {"paths": [], "shortest": [], "seconds": []}
        for config in configs():
            run, seconds = trained(config, folder / str(config.seed))
            episode = run.evaluate(1)
            figures["paths"].append(episode.lengths.item() if episode.terminated.item() else None)
            figures["shortest"].append(shortest_path(config.seed))
            figures["seconds"].append(seconds)
        return figures

    def is_met(figures: Figures) -> bool:
        return figures["paths"] == figures["shortest"] and statistics.median(figures["seconds"]) <= 15

    return Measurement("mazes", lambda: configs()[:1], measure, is_met)


MEASUREMENTS = (
    trial("dqn/cartpole", seeds=10, required=475, twin="gymnasium/CartPole-v1", seed=200),
    trial("qr-dqn", seeds=5, changes={"env": "CartPole-v1"}, seed=400),
    trial("dqn/minatar-breakout", seeds=3, required=9),
    trial("dqn/minatar-breakout", seeds=3, changes={"steps": 2_000_000}),
    mazes(),
    trial("dqn/maze-paper", seeds=2),
    trial("pqn/minatar-breakout", seeds=3),
    trial("ppo/cartpole", seeds=5, required=495, twin="gymnasium/CartPole-v1"),
    trial("ppo/acrobot", seeds=5, required=-85, twin="gymnasium/Acrobot-v1"),
    trial("ppo/pendulum", seeds=5, required=-200, twin="gymnasium/Pendulum-v1"),
    trial("ppo/mountaincar-continuous", seeds=5, required=90, twin="gymnasium/MountainCarContinuous-v0"),
    trial("ppo/lunarlander", seeds=5, required=230, seed=300),
    trial("ppo/minatar-breakout", seeds=3, required=20, seed=200),
    trial("sac/pendulum", seeds=5, required=-175, twin="gymnasium/Pendulum-v1"),
    trial("sac/lunarlander-continuous", seeds=2, required=230, seed=200),
    trial("sac/hopper", seeds=2, required=2000),
    trial("sympol/cartpole", seeds=5, required=495, seed=700),
    trial("sympol/acrobot", seeds=5, required=-84, seed=700),
    trial("sympol/mountaincar-continuous", seeds=5, required=90, seed=700),
    trial("sympol/pendulum", seeds=5, required=-323, seed=700),
    trial("sympol/lunarlander", seeds=3, required=-57, seed=600),
    trial("sympol/empty-random", seeds=3, required=0.916, seed=600),
    trial("sympol/doorkey", seeds=3, required=0.911, seed=600),
    trial("sympol/lavagap-s5", seeds=3, required=0.904, seed=600),
    trial("sympol/lavagap-s7", seeds=3, seed=600),
    trial("sympol/distshift", seeds=3, required=0.892, seed=600),
    trial("distil/lunarlander", seeds=5, required=150),
    trial("distil/empty-random", seeds=3, required=0.93),
    trial("distil/doorkey", seeds=3, required=0.93),
    trial("distil/lavagap-s5", seeds=3, required=0.93),
    trial("distil/lavagap-s7", seeds=3, seed=200),
    trial("distil/distshift", seeds=3),
    *(point for point in points_of("trees") if "cartpole" in point.name or "pendulum" in point.name),
    trial("recurrent-dqn/repeat-previous", seeds=3, required=0.95, twin="popgym-RepeatPreviousEasy-v0"),
    trial("recurrent-dqn/repeat-first", seeds=3, required=0.95, twin="popgym-RepeatFirstEasy-v0"),
    trial("recurrent-dqn/position-cartpole", seeds=3, required=0.95),
    trial("recurrent-dqn/count-recall", seeds=3),
    trial("recurrent-ppo/position-cartpole", seeds=3, required=0.95, seed=200),
    *points_of("tapes-and-segments"),
    *points_of("popgym"),
    *(trial("recurrent-ppo/popgym", seeds=1, changes={"env": f"popgym/{task}"} | AS_IN_SWEEP) for task in HARD),
    *(on_popgym("recurrent-dqn/popgym", task, "hybrid", seed=602) for task in HARD),
    *(on_popgym("recurrent-dqn/popgym", task, memory) for task, memory in HARD.items()),
    on_popgym("recurrent-dqn/popgym", "ConcentrationEasy", "lru", seeds=1, steps=7_680_000),
    on_popgym("recurrent-ppo/popgym", "ConcentrationEasy", "lru"),
    trial("recurrent-dqn/t-maze", seeds=2, required=0.95, seed=300),
    trial("r2d2/position-cartpole", seeds=3, required=0.9, changes={"agent.memory": "lstm"}),
    trial("r2d2/position-cartpole", seeds=3, required=0.9, changes={"agent.memory": "lru"}),
    trial("r2d2/repeat-previous", seeds=3, required=0.9, changes={"agent.memory": "lstm"}, seed=300),
    trial("r2d2/repeat-previous", seeds=3, required=0.9, changes={"agent.memory": "lru"}, seed=300),
    trial("r2d2/doorkey", seeds=3, required=0.9, seed=300),
    trial("r2d2/short-sequences", seeds=3, seed=300),
    *points_of("r2d2-states"),
    trial("tandem/cartpole", seeds=10, required=400, seed=200),
    trial("tandem/cartpole", seeds=10, changes={"agent.passive.loss": "cql"}, seed=200),
    *points_of("tandem"),
    *points_of("tandem-minatar"),
    *(untrained(env) for env in ALL_UNSEEN),
    *(trial("dqn", seeds=2, changes={"env": env}, seed=400) for env in UNSEEN),
    *(trial("pqn", seeds=2, changes={"env": env}) for env in UNSEEN),
    *(trial("ppo", seeds=2, changes={"env": env}, seed=200) for env in ALL_UNSEEN),
    *(trial("sympol", seeds=2, changes={"env": env}, seed=600) for env in ALL_UNSEEN if env.startswith("gymnax/")),
    *(trial(agent, seeds=2, changes={"env": env}, seed=300) for agent in REMEMBERING for env in SMALL_MEMORY),
)

if __name__ == "__main__":
    sys.exit(try_out(MEASUREMENTS, sys.argv[1:]))
