"""Shows that this checkout computes exactly what an earlier one does, in fresh runs and in continued stored ones.

    git worktree add ../earlier e0bfe85 && python benchmarks/same_results.py ../earlier

Each side trains in a process of its own. Checkpoints are compared array by array, after today's migrations.
Fresh runs take the earlier release's `RULES` of scaling, as its stored runs do: newer ones round differently.
"""

import argparse
import contextlib
import csv
import os
import shutil
import subprocess
import sys
import warnings
from pathlib import Path
from typing import Any
from unittest import mock

import jaxdaw

ROOT = Path(__file__).resolve().parent.parent
STORED = ROOT / "tests/promises/stored_runs/format-1"
# These hold figures that earlier releases did not log.
NEW = ("metrics.largest_reward", "metrics.metric_sums")
BUDGET = {"steps": 3000, "log_steps": 700, "eval_steps": 1500, "eval_episodes": 3, "eval_episode_steps": 100}
EARLY = {"prefill_steps": 500}
GROWING = {"rollout_ticks": 16, "rollout_doublings": 1, "batch_doublings": 1, "target_kl": 0.01, "plateau_share": 0.1}
DECAYED = {"actor_optimiser.weight_decay": 0.01, "averaged_share": 0.5}
IMAGES = {"prefill_steps": 100, "replay.capacity": 300, "batch_size": 4, "update_ticks": 8, "network.hidden": [8]}
FRESH: dict[str, tuple[str, str, dict[str, Any]]] = {
    "dqn": ("dqn", "CartPole-v1", {"agent": {"target_blend": 0.5, "network.fourier_features": 4}}),
    "qr-dqn-no-replay": ("qr-dqn", "CartPole-v1", {"agent": EARLY, "checkpoint_replay": False}),
    "dqn-pong": ("dqn", "atari/pong", {"agent": IMAGES, "steps": 300, "eval_episode_steps": 5}),
    "ppo": ("ppo", "Pendulum-v1", {"agent": GROWING | DECAYED}),
    "ppo-gymnasium": ("ppo", "gymnasium/CartPole-v1", {"seeds": 2}),
    "sympol": ("sympol", "Pendulum-v1", {"agent": {"actor.depth": 3, "actor.trees": 2} | DECAYED}),
    "sdt": ("sdt", "CartPole-v1", {"agent": {"actor.depth": 3} | DECAYED}),
    "distil": ("distil", "CartPole-v1", {"agent": {"teacher.rollout_ticks": 16, "rounds": 2}}),
    "recurrent-ppo": ("recurrent-ppo", "popgym/RepeatFirstEasy", {}),
    "recurrent-dqn": ("recurrent-dqn", "popgym/RepeatFirstEasy", {"agent": EARLY}),
    "r2d2": ("r2d2", "CartPole-v1", {"agent": EARLY | {"exploration": "schedule"}}),
    "tandem": ("tandem", "CartPole-v1", {"agent": EARLY | {"fork.kind": "groundhog_day", "fork.share": 0.5}}),
}


def train_side(out: Path, halves: Path) -> None:
    """Uses only the public interface. The earlier side also keeps each fresh run as it was when half done."""
    warnings.simplefilter("ignore")
    for name, (preset, env, options) in FRESH.items():
        if not (halves / name).exists():
            half = (BUDGET | options)["steps"] // 2
            stop = {"callback": lambda progress, half=half: progress.steps > half}
            jaxdaw.train(preset, env, out=halves / name, **BUDGET | options | stop)
        if not (out / name).exists():
            jaxdaw.train(preset, env, out=out / name, **BUDGET | options)
    for stored in [*sorted(halves.iterdir()), *sorted(STORED.iterdir())]:
        kind, steps = ("stored", 400) if stored.parent == STORED else ("half", None)
        if not (copy := out / f"{kind}-{stored.name}").exists():
            run = jaxdaw.resume(shutil.copytree(stored, copy), steps=steps)
            (copy / "returns.txt").write_text(str(run.evaluate(3).returns.tolist()) * (kind == "stored"))
            jaxdaw.export(run, out=copy / "policy.onnx")


def under_rules_of(run: Path) -> Any:
    from jaxdaw.core.spaces import Spaces
    from jaxdaw.runs.storage.checkpoint import latest_checkpoint

    rules = latest_checkpoint(run / "checkpoint", with_states=False).spaces.rules
    return mock.patch("jaxdaw.envs.gymnasium_spaces.Spaces", lambda *x, **more: Spaces(*x, **more).under_rules(rules))


def differences(earlier: Path, now: Path) -> list[str]:
    from jaxdaw.runs.storage.checkpoint import latest_checkpoint

    def content(run: Path) -> dict[str, bytes]:
        checkpoint = latest_checkpoint(run / "checkpoint", with_states=True)
        assert checkpoint is not None
        files = {"policies": checkpoint.policies()} | {s: checkpoint.state(s) for s in checkpoint.config.seed_values}
        arrays = {f"{file}:{name}": x.tobytes() for file, each in files.items() for name, x in each.items()}
        for log in run.glob("[me]*.csv"):
            columns = zip(*csv.reader(log.read_text().splitlines()), strict=True)
            arrays |= {f"{log.name}:{name}": ",".join(values).encode() for name, *values in columns}
        texts = [*run.glob("returns.txt"), *run.glob("outputs/*.txt")]
        return arrays | {path.name: path.read_bytes() for path in texts}

    first, second = content(earlier), content(now)
    return [name for name in first if first[name] != second.get(name) and not name.endswith(NEW)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("earlier", type=Path, help="A checkout of the earlier release.")
    parser.add_argument("--out", type=Path, default=Path("runs/same-results"), help="Runs found here are kept.")
    parser.add_argument("--side", help=argparse.SUPPRESS)
    parsed = parser.parse_args()
    if parsed.side:
        with under_rules_of(parsed.out / "halves/dqn") if parsed.side == "now" else contextlib.nullcontext():
            train_side(parsed.out / parsed.side, parsed.out / "halves")
        return 0
    for side, checkout in (("earlier", parsed.earlier), ("now", ROOT)):
        environment = os.environ | {"PYTHONPATH": str(checkout.resolve() / "src")}
        subprocess.run([sys.executable, *sys.argv, "--side", side], env=environment, check=True)
    found = {run.name: differences(run, parsed.out / "now" / run.name) for run in (parsed.out / "earlier").iterdir()}
    for name, different in sorted(found.items()):
        print(f"{name}: {f'{len(different)} differ, first {different[0]}' if different else 'identical'}")
    return int(any(found.values()))


if __name__ == "__main__":
    sys.exit(main())
