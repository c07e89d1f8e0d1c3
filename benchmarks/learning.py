"""Trains presets on seeds and tasks that they were not tuned on, and prints their final returns.

    uv run python benchmarks/learning.py [NAME ...]

A name picks every trial that starts with it. Each final policy plays 100 fresh greedy episodes. Presets were
tuned on seeds below 100 and maze layouts below 100.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from maze_solver import shortest_path

import jaxdaw
from jaxdaw.envs.registry import open_env

FIRST_SEED, EPISODES = 100, 100
LAYOUTS = range(100, 110)


@dataclass(frozen=True)
class Trial:
    preset: str
    seeds: int
    required: float | None = None
    env: str | None = None
    twin: str | None = None
    """Another implementation of the task, in which the same policies also play."""
    flags: str = ""
    first_seed: int = FIRST_SEED
    """A preset that is changed after a result on these seeds moves on to fresh ones."""

    @property
    def name(self) -> str:
        return f"{self.preset}{f'@{self.env}' if self.env else ''} {self.flags}".strip()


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
UNSEEN_MEMORY = ("gymnax/MemoryChain-bsuite", "popgym-VelocityOnlyCartpoleEasy-v0", "benchmarks.corridor:Corridor")
REMEMBERING = ("recurrent-dqn", "recurrent-ppo", "r2d2")
TRIALS = (
    Trial("dqn/cartpole", 10, 475, twin="gymnasium/CartPole-v1", first_seed=200),
    Trial("ppo/cartpole", 5, 495, twin="gymnasium/CartPole-v1"),
    Trial("ppo/acrobot", 5, -85, twin="gymnasium/Acrobot-v1"),
    Trial("ppo/pendulum", 5, -200, twin="gymnasium/Pendulum-v1"),
    Trial("ppo/mountaincar-continuous", 5, 90, twin="gymnasium/MountainCarContinuous-v0"),
    Trial("ppo/lunarlander", 5, 230),
    Trial("sac/pendulum", 5, -175, twin="gymnasium/Pendulum-v1"),
    Trial("sac/lunarlander-continuous", 2, 230, first_seed=200),
    Trial("sac/hopper", 2, 2000),
    Trial("dqn/minatar-breakout", 3, 9),
    Trial("dqn/minatar-breakout", 3, flags="--steps 2000000"),
    Trial("pqn/minatar-breakout", 3),
    Trial("ppo/minatar-breakout", 3, 20, first_seed=200),
    Trial("sympol/cartpole", 5, 495, first_seed=200),
    Trial("distil", 5, env="CartPole-v1", flags="--agent.tree.max-nodes 7 --steps 300000"),
    Trial("sympol/acrobot", 5, -85, first_seed=200),
    Trial("sympol/mountaincar-continuous", 5, 90, first_seed=200),
    Trial("sympol/pendulum", 5, -323, first_seed=200),
    Trial("sympol/lunarlander", 5, 150),
    *(Trial(f"sympol/{task}", 3, 0.93) for task in ("empty-random", "doorkey", "lavagap-s5")),
    Trial("sympol/lavagap-s7", 3, first_seed=200),
    Trial("sympol/distshift", 3),
    Trial("recurrent-dqn/repeat-previous", 3, 0.95, twin="popgym-RepeatPreviousEasy-v0"),
    Trial("recurrent-dqn/repeat-previous", 3, 0.95, flags="--agent.segment-steps 50"),
    Trial("recurrent-dqn/repeat-first", 3, 0.95, twin="popgym-RepeatFirstEasy-v0"),
    Trial("recurrent-dqn/position-cartpole", 3, 0.95),
    Trial("recurrent-ppo/position-cartpole", 3, 0.95, first_seed=200),
    Trial("recurrent-dqn/count-recall", 3),
    *(
        Trial(f"r2d2/{task}", 3, 0.9, flags=f"--agent.memory {memory}")
        for task in ("position-cartpole", "repeat-previous")
        for memory in ("lstm", "lru")
    ),
    Trial("r2d2/doorkey", 3, 0.9),
    Trial("qr-dqn", 5, env="CartPole-v1"),
    Trial("tandem/cartpole", 10, 400, first_seed=200),
    Trial("tandem/cartpole", 10, flags="--agent.passive.loss cql", first_seed=200),
    Trial("tandem/minatar-breakout", 2),
    Trial("tandem", 2, env="Acrobot-v1"),
    Trial("benchmarks/pixel_catch.yaml", 1, 0.95, first_seed=200),
    *(Trial(agent, 2, env=env) for env in UNSEEN_MEMORY for agent in REMEMBERING),
    *(Trial(agent, 2, env=env) for env in UNSEEN for agent in ("dqn", "pqn", "ppo")),
    Trial("ppo", 2, env=UNSEEN_CONTINUOUS),
    *(Trial("sympol", 2, env=env) for env in (*UNSEEN, UNSEEN_CONTINUOUS) if env.startswith("gymnax/")),
)


def train(preset: str, *flags: object) -> tuple[jaxdaw.Run, float]:
    """The run, and the wall seconds of the whole command."""
    with tempfile.TemporaryDirectory() as out:
        started = time.monotonic()
        command = [sys.executable, "-m", "jaxdaw", "train", preset, "--out", out, *map(str, flags)]
        subprocess.run(command, check=True, capture_output=True)
        return jaxdaw.load(Path(out)), time.monotonic() - started


def run_trial(trial: Trial) -> bool:
    env = ["--env", trial.env] if trial.env else []
    run, seconds = train(trial.preset, "--seed", trial.first_seed, "--seeds", trial.seeds, *env, *trial.flags.split())
    returns = run.evaluate(EPISODES).returns.mean(axis=1)
    line = f"{trial.name}: {returns.mean():.4g} (seeds {returns.min():.4g} to {returns.max():.4g})"
    if "tree_nodes" in run.summary:
        line += f", nodes {run.summary['tree_nodes']}"
    if "teacher" in run.policy_names:
        line += f", teacher {run.evaluate(EPISODES, name='teacher').returns.mean():.4g}"
    if "passive" in run.policy_names:
        passive = run.evaluate(EPISODES, name="passive").returns.mean(axis=1)
        line += f", passive {passive.mean():.4g} ({', '.join(f'{score:.4g}' for score in passive)})"
    if trial.twin:
        twin = open_env(trial.twin, run.config.env_options).make
        line += f", in Gymnasium {run.evaluate(EPISODES, env=twin).returns.mean():.4g}"
    print(
        f"{line}, required {trial.required}, {trial.seeds} seeds of {run.steps:,} steps in {seconds:.0f} s", flush=True
    )
    return trial.required is None or returns.mean() >= trial.required


def run_random() -> bool:
    """The floor for the unseen tasks: an untrained actor is nearly uniform over the allowed actions."""
    for env in (*UNSEEN, UNSEEN_CONTINUOUS):
        settings = jaxdaw.PPO(
            actor={"hidden": ()}, actor_optimiser={"learning_rate": 0}, rollout_ticks=1, minibatches=1
        )
        with tempfile.TemporaryDirectory() as out:
            run = jaxdaw.train(settings, env=env, steps=1, eval_episodes=EPISODES, out=out)
        print(f"random@{env}: {run.evaluate(greedy=False).returns.mean():.3g}", flush=True)
    return True


def run_mazes() -> bool:
    solved = []
    for layout in LAYOUTS:
        run, seconds = train("dqn/maze", "--seed", layout, "--env-option", f"layout={layout}")
        episode = run.evaluate(1)
        solved.append(episode.terminated.item() and seconds < 60)
        path = episode.lengths.item() if episode.terminated.item() else "none"
        print(f"layout {layout}: path {path}, shortest {shortest_path(layout)}, {seconds:.0f} s", flush=True)
    print(f"dqn/maze: {np.sum(solved)} of {len(solved)} solved in under 60 s, required 9", flush=True)
    return np.sum(solved) >= 9


def run_maze_paper() -> bool:
    run, seconds = train("dqn/maze-paper", "--seed", FIRST_SEED, "--seeds", 2)
    counts, last = (run.summary[name] for name in ("reached_goal_count", "reached_goal"))
    print(f"dqn/maze-paper: goal in {counts} of 750 evaluations, finally {last}, {seconds:.0f} s")
    return min(counts) > 0


def main() -> int:
    jobs = {trial.name: lambda trial=trial: run_trial(trial) for trial in TRIALS}
    jobs |= {"random": run_random, "mazes": run_mazes, "dqn/maze-paper": run_maze_paper}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help="\n".join(jobs))
    prefixes = tuple(parser.parse_args().names or [""])
    chosen = [job for name, job in jobs.items() if name.startswith(prefixes)]
    if not chosen:
        parser.error("no trial starts with that")
    results = [job() for job in chosen]
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())
