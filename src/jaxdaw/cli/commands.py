"""What each command does. Each docstring is that command's help."""

import argparse
import atexit
import ctypes
import gc
import json
import os
import sys
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import Any

import jaxdaw
from jaxdaw.cli.flags import changes_from, playing_options, score_range
from jaxdaw.core.cores import core_count
from jaxdaw.settings.environments import BUILT_IN_ENVS, ENTRY_POINT_GROUP
from jaxdaw.settings.fields import convert as convert_setting
from jaxdaw.settings.memory import memory_kinds
from jaxdaw.settings.sources import build_config, preset_summary, presets

_OTHER_ENVS = {
    "ID, gymnasium/ID": "Anything in Gymnasium's registry.",
    "module:Name-v0": "One that your module registers with Gymnasium.",
    "module:Name": "A JAX environment or a factory in your module.",
    "gymnax/ID": "gymnax, with MinAtar and bsuite (an extra).",
    "atari/GAME": "An Atari game, as stacks of grey images (an extra).",
    "atari-fast/GAME": "The same at 42x42, on the emulator's own threads.",
    "popgym-NAME-v0": "All of the POPGym package, on the host (an extra).",
    "MiniGrid-NAME-v0": "MiniGrid, seen as flags for the nearest cells (an extra).",
}


def list_all(_: argparse.Namespace) -> int:
    """List presets, environments and memory models."""
    envs = {name: env.summary for name, env in BUILT_IN_ENVS.items()}
    envs |= {entry.name: f"From {entry.module}." for entry in entry_points(group=ENTRY_POINT_GROUP)}
    sections = {
        "Presets": {name: preset_summary(name) for name in presets()},
        "Environments": envs | _OTHER_ENVS,
        "Memory models": {
            kind: f"From {model.module}." if isinstance(model, EntryPoint) else model.__doc__
            for kind, model in memory_kinds().items()
        },
    }
    width = max(len(name) for section in sections.values() for name in section)
    for title, section in sections.items():
        print(title, *(f"  {name:{width}}  {summary}" for name, summary in section.items()), sep="\n")
    return 0


def train(parsed: argparse.Namespace) -> int:
    """Train an agent, and write a run folder."""
    config = build_config(parsed.source, changes_from(parsed))
    _prepare_jax(config.device)
    from jaxdaw.cli.progress import progress_display

    with progress_display() as show:
        run = jaxdaw.train(config, out=parsed.out, ray=parsed.ray, callback=show)
    return _close(run)


def resume(parsed: argparse.Namespace) -> int:
    """Continue a run from its last checkpoint."""
    _prepare_jax(parsed.device)
    from jaxdaw.cli.progress import progress_display

    changes = {name: getattr(parsed, name) for name in ("steps", "device", "checkpoint_seconds", "ray")}
    with progress_display() as show:
        run = jaxdaw.resume(parsed.folder, callback=show, **changes)
    return _close(run)


def baseline(parsed: argparse.Namespace) -> int:
    """Make a run folder of a rule, an ONNX model or random play, to compare with or to teach a tree."""
    _prepare_jax()
    from jaxdaw.cli.tables import print_baseline

    masks = convert_setting(bool, parsed.action_masks, "action_masks")
    print_baseline(jaxdaw.baseline(parsed.source, out=parsed.out, action_masks=masks, **playing_options(parsed)))
    return 0


def evaluate(parsed: argparse.Namespace) -> int:
    """Play every trained seed on fresh episodes. Several runs play the same ones, and are compared in pairs."""
    _prepare_jax()
    from jaxdaw.cli import results
    from jaxdaw.cli.progress import showing_notices
    from jaxdaw.cli.tables import print_episodes, print_paired
    from jaxdaw.runs.stored import task_of
    from jaxdaw.studies.records import with_policy

    options = playing_options(parsed)
    options["greedy"] = not parsed.stochastic
    if parsed.data is not None:
        return _estimate(parsed, options)
    if parsed.gamma is not None or changes_from(parsed).keys() - {"env_options"}:
        raise jaxdaw.InputError("--gamma and the flags that describe a log need --data.")
    if parsed.folders[1:] or {"scenarios", "against"} & options.keys():
        with showing_notices():
            comparison = jaxdaw.compare(*parsed.folders, **options)
        print(results.comparison_json(comparison)) if parsed.json else print_paired(comparison)
        return 0
    folder, policy = with_policy(parsed.folders[0])
    run = jaxdaw.load(folder)
    options["name"] = policy or parsed.policy
    episodes = run.evaluate(**options)
    for seed in run.failed_seeds:
        print(f"warning: Seed {seed} diverged, so it plays its last good policy.", file=sys.stderr)
    if parsed.json:
        print(results.episodes_json(run.seeds, episodes))
    else:
        env, env_options = task_of(run, parsed.env, options.get("env_options"))
        elsewhere = (env, env_options) != (run.config.env, run.config.env_options)
        print_episodes(run, episodes, results.task_name(env, env_options) if elsewhere else None)
    return 0


def _estimate(parsed: argparse.Namespace, options: dict[str, Any]) -> int:
    from jaxdaw.cli.progress import showing_notices
    from jaxdaw.cli.tables import print_estimates
    from jaxdaw.studies.records import with_policy

    if parsed.folders[1:] or parsed.stochastic or options.keys() - {"name", "greedy"}:
        raise jaxdaw.InputError(
            "--data judges one run's greedy policy, and plays nothing. Leave out the flags for playing."
        )
    folder, policy = with_policy(parsed.folders[0])
    with showing_notices():
        estimates = (run := jaxdaw.load(folder)).estimate(
            parsed.data, name=policy or parsed.policy, gamma=parsed.gamma, **changes_from(parsed)
        )
    columns = {name: [getattr(each, name) for each in estimates] for name in estimates[0]._fields}
    print(json.dumps({"seeds": run.seeds} | columns)) if parsed.json else print_estimates(run, columns)
    return 0


def watch(parsed: argparse.Namespace) -> int:
    """Write a GIF of the policy playing."""
    _prepare_jax()
    print(jaxdaw.load(parsed.folder).watch(parsed.out, **playing_options(parsed)))
    return 0


def export(parsed: argparse.Namespace) -> int:
    """Write a policy as ONNX, or a tree as text, SVG, Python or C."""
    _prepare_jax()
    from jaxdaw.cli.progress import showing_notices

    run, out = jaxdaw.load(parsed.folder), parsed.out
    if out is None and str(parsed.format).lower() == "onnx":
        out = run.path / f"{parsed.policy}-{run.seeds[0] if parsed.seed is None else parsed.seed}.onnx"
    with showing_notices():
        content = jaxdaw.export(run, parsed.format, seed=parsed.seed, out=out, name=parsed.policy, verify=parsed.verify)
    print(out or content.removesuffix("\n"))
    return 0


def sweep(parsed: argparse.Namespace) -> int:
    """Train every point of a grid, or search for good settings. The same command continues it."""
    _prepare_jax()
    from jaxdaw.cli.progress import sweep_display
    from jaxdaw.cli.tables import print_study

    options = {name: getattr(parsed, name) for name in ("out", "workers", "ray", "cpus", "gpus")}
    with sweep_display() as show:
        study = jaxdaw.sweep(parsed.file, callback=show, **options)
    print_study(study)
    # A search expects some of its trials to go wrong.
    if troubled := [row["point"] for row in study.rows[-1 if study.best else 0 :] if row["status"] != "finished"]:
        raise jaxdaw.RunError(f"{len(troubled)} of {len(study.rows)} points failed or diverged, first {troubled[0]}.")
    return 0


def report(parsed: argparse.Namespace) -> int:
    """Compare runs in a table and a self-contained web page. With --scenarios or --episodes, play them too."""
    if playing := playing_options(parsed):
        _prepare_jax()
    from jaxdaw.cli.progress import showing_notices
    from jaxdaw.cli.tables import print_comparison, print_paired

    options = {name: getattr(parsed, name) for name in ("out", "title", "figures", "format", "csv")}
    with showing_notices():
        findings = jaxdaw.report(*parsed.folders, ranges=dict(map(score_range, parsed.range)), **options, **playing)
    print_paired(findings.comparison) if findings.comparison else print_comparison(findings)
    print(f"Saved in {parsed.out}")
    return 0


def convert(parsed: argparse.Namespace) -> int:
    """Print the config for another project's flags or file."""
    print(jaxdaw.convert(parsed.project, parsed.arguments), end="")
    return 0


def _close(run: "jaxdaw.Run") -> int:
    from jaxdaw.cli.tables import print_summary

    print_summary(run)
    if run.failed_seeds:
        raise jaxdaw.RunError(f"These seeds diverged: {', '.join(map(str, run.failed_seeds))}.")
    return 0


def _keep_freed_memory() -> None:
    """glibc returns large blocks to the system at once, so each update on images would fault its pages in anew."""
    tuned = any(name.startswith("MALLOC_") for name in os.environ)
    if sys.platform == "linux" and not tuned and hasattr(library := ctypes.CDLL(None), "mallopt"):
        trim_threshold, top_pad, mmap_threshold, arena_max = -1, -2, -3, -8
        # A thread's own arena keeps no block over 64 MB, but a shared one makes the compiler's threads take turns.
        arenas = (arena_max, 1) if core_count() == 1 else (top_pad, 2**26)
        for parameter, value in ((trim_threshold, 2**28), (mmap_threshold, 2**27), arenas):
            library.mallopt(parameter, value)


def _prepare_jax(device: str | None = None) -> None:
    """Process-wide choices, which the command may make and the library may not. The user's own win."""
    if "jax" in sys.modules:
        return
    if device == "cpu":
        os.environ.setdefault("JAX_PLATFORMS", "cpu")
    _keep_freed_memory()
    # Importing and tracing make millions of objects that stay, and the collector would go over them again and again.
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "jaxdaw"
    try:
        cache.mkdir(parents=True, exist_ok=True)
    except OSError:
        return
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(cache))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
