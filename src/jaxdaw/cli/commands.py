"""What each command does. Each docstring is that command's help.

Whatever needs JAX or NumPy is imported inside a command, after `prepare_jax`, so that help and typos answer at once.
"""

import argparse
import json
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import Any

import jaxdaw
from jaxdaw.cli.flags import changes_from, keyword_ranges, playing_options, score_range
from jaxdaw.cli.process import prepare_jax
from jaxdaw.settings.environments import BUILT_IN_ENVS, ENTRY_POINT_GROUP
from jaxdaw.settings.fields import convert as convert_setting
from jaxdaw.settings.losses import tandem_loss_kinds
from jaxdaw.settings.memory import memory_kinds
from jaxdaw.settings.sources import build_config, preset_summary, presets

_OTHER_ENVS = {
    "ID, gymnasium/ID": "Anything in Gymnasium's registry.",
    "module:Name-v0": "One that your module registers with Gymnasium.",
    "module:Name": "A JAX environment or a factory in your module.",
    "DIR": "A simulator that `jaxdaw fit` made from a plant's log.",
    "gymnax/ID": "gymnax, with MinAtar and bsuite (an extra).",
    "atari/GAME": "An Atari game, as stacks of grey images (an extra).",
    "atari-fast/GAME": "The same at 42x42, on the emulator's own threads.",
    "popgym-NAME-v0": "All of the POPGym package, on the host (an extra).",
    "MiniGrid-NAME-v0": "MiniGrid, seen as flags for the nearest cells (an extra).",
}


def list_all(_: argparse.Namespace) -> int:
    """List presets, environments, memory models and Q-losses."""
    envs = {name: env.summary for name, env in BUILT_IN_ENVS.items()}
    envs |= {entry.name: f"From {entry.module}." for entry in entry_points(group=ENTRY_POINT_GROUP)}
    sections = {
        "Presets": {name: preset_summary(name) for name in presets()},
        "Environments": envs | _OTHER_ENVS,
        "Memory models": _summaries(memory_kinds()),
        "Q-losses": _summaries(tandem_loss_kinds()),
    }
    width = max(len(name) for section in sections.values() for name in section)
    for title, section in sections.items():
        print(title)
        for name, summary in section.items():
            print(f"  {name:{width}}  {summary}")
    return 0


def _summaries(kinds: dict[str, Any]) -> dict[str, str]:
    return {kind: f"From {it.module}." if isinstance(it, EntryPoint) else it.__doc__ for kind, it in kinds.items()}


def train(parsed: argparse.Namespace) -> int:
    """Train an agent, and write a run folder."""
    config = build_config(parsed.source, changes_from(parsed))
    prepare_jax(config.device)
    from jaxdaw.cli.progress import progress_display

    with progress_display() as show:
        run = jaxdaw.train(config, out=parsed.out, ray=parsed.ray, callback=show)
    return _close(run)


def resume(parsed: argparse.Namespace) -> int:
    """Continue a run from its last checkpoint."""
    prepare_jax(parsed.device)
    from jaxdaw.cli.progress import progress_display

    with progress_display() as show:
        run = jaxdaw.resume(
            parsed.folder,
            steps=parsed.steps,
            device=parsed.device,
            checkpoint_seconds=parsed.checkpoint_seconds,
            ray=parsed.ray,
            callback=show,
        )
    return _close(run)


def fit(parsed: argparse.Namespace) -> int:
    """Fit a simulator to a plant's log. Its folder is then an --env."""
    prepare_jax()
    from jaxdaw.cli.progress import showing_notices
    from jaxdaw.datasets.plants.description import is_description
    from jaxdaw.datasets.plants.drafting import draft_description
    from jaxdaw.studies.simulators.fitting import described

    if not is_description(parsed.plant):
        print(draft_description(Path(parsed.plant).expanduser()), end="")
        return 0
    options = {name: getattr(parsed, name) for name in ("seed", "lags", "units", "overwrite")}
    with showing_notices():
        simulator = jaxdaw.fit(parsed.plant, parsed.out, **options)
    print(described(simulator))
    return 0


def baseline(parsed: argparse.Namespace) -> int:
    """Make a run folder of a rule, an ONNX model or random play, to compare with or to teach a tree."""
    prepare_jax()
    from jaxdaw.cli.progress import showing_notices
    from jaxdaw.cli.tables import print_baseline

    masks = convert_setting(bool, parsed.action_masks, "action_masks")
    onnx = {name.removeprefix("onnx."): value for name, value in changes_from(parsed).items() if "onnx." in name}
    with showing_notices():
        run = jaxdaw.baseline(parsed.source, out=parsed.out, action_masks=masks, onnx=onnx, **playing_options(parsed))
    print_baseline(run)
    return 0


def tune(parsed: argparse.Namespace) -> int:
    """Search the numbers of your own rule by its return, and make a run folder of the tuned rule."""
    ranges = keyword_ranges(parsed.range)
    prepare_jax()
    from jaxdaw.cli.progress import showing_notices
    from jaxdaw.cli.tables import print_baseline

    options = playing_options(parsed)
    options["action_masks"] = convert_setting(bool, parsed.action_masks, "action_masks")
    if parsed.generations is not None:
        options["generations"] = parsed.generations
    with showing_notices():
        run = jaxdaw.tune(parsed.source, ranges=ranges, out=parsed.out, **options)
    print_baseline(run)
    _require_limits_kept(run)
    return 0


def evaluate(parsed: argparse.Namespace) -> int:
    """Play every trained seed on fresh episodes. Several runs play the same ones, and are compared in pairs."""
    prepare_jax()
    from jaxdaw.runs.verdicts.judging import is_plant

    options = playing_options(parsed)
    options["greedy"] = not parsed.stochastic
    if parsed.data is not None and is_plant(parsed.data):
        _judge(parsed, options)
    elif parsed.data is not None:
        _estimate(parsed, options)
    elif parsed.gamma is not None or changes_from(parsed).keys() - {"env_options"}:
        raise jaxdaw.InputError("--gamma and the flags that describe a log need --data.")
    elif len(parsed.folders) > 1 or "scenarios" in options or "against" in options:
        _compare(parsed, options)
    else:
        _play(parsed, options)
    return 0


def _play(parsed: argparse.Namespace, options: dict[str, Any]) -> None:
    from jaxdaw.cli.progress import showing_notices
    from jaxdaw.cli.results import episodes_json, task_name
    from jaxdaw.cli.tables import print_episodes, print_verdicts
    from jaxdaw.envs.simulator.folder import is_simulator
    from jaxdaw.runs.verdicts.judging import is_plant

    run, policy = _run_and_policy(parsed)
    if run.config.scenarios and not options.keys() & {"env", "env_options", "trace"}:
        _compare(parsed, options)
        return
    if parsed.env is None and not run.contents.playing.has_env and is_plant(run.config.data):
        _judge(parsed, options)
        return
    options["name"] = policy
    with showing_notices():
        env, env_options = run.contents.env_source(parsed.env, options.get("env_options"))
        verdicts = []
        if is_simulator(env):
            judged = run.with_fallback(options.get("fallback"))
            verdicts = judged.verdict(parsed.env, name=policy, limits=options.get("limits", ()))
        episodes = run.evaluate(overwrite=parsed.overwrite, **options)
    if parsed.json:
        print(episodes_json(run, episodes, verdicts))
        return
    is_elsewhere = env != run.config.env or env_options != run.config.env_options
    print_episodes(run, episodes, task_name(env, env_options) if is_elsewhere else None)
    print_verdicts(run.seeds, verdicts)


def _judge(parsed: argparse.Namespace, options: dict[str, Any]) -> None:
    from jaxdaw.cli.progress import showing_notices
    from jaxdaw.cli.results import diverged_entry, verdicts_entry
    from jaxdaw.cli.tables import print_verdicts

    is_playing = parsed.stochastic or options.keys() - {"name", "greedy", "against", "limits"}
    if len(parsed.folders) > 1 or is_playing or parsed.gamma is not None or changes_from(parsed):
        raise jaxdaw.InputError(
            "A plant's log judges one run's greedy policy, and takes only --against, --limit and --policy. To play "
            "or compare runs, make a simulator with `jaxdaw fit`, and give it as --env."
        )
    with showing_notices():
        run, policy = _run_and_policy(parsed)
        verdicts = run.verdict(
            parsed.data, against=options.get("against"), name=policy, limits=options.get("limits", ())
        )
    if parsed.json:
        print(json.dumps({"seeds": run.seeds} | verdicts_entry(verdicts) | diverged_entry(run)))
    else:
        print_verdicts(run.seeds, verdicts)


def _compare(parsed: argparse.Namespace, options: dict[str, Any]) -> None:
    from jaxdaw.cli.decisions import print_paired
    from jaxdaw.cli.progress import showing_notices
    from jaxdaw.cli.results import comparison_json

    with showing_notices():
        comparison = jaxdaw.compare(*parsed.folders, overwrite=parsed.overwrite, **options)
    if parsed.json:
        print(comparison_json(comparison))
    else:
        print_paired(comparison)


def _estimate(parsed: argparse.Namespace, options: dict[str, Any]) -> None:
    from jaxdaw.cli.progress import showing_notices
    from jaxdaw.cli.results import diverged_entry
    from jaxdaw.cli.tables import print_estimates

    if len(parsed.folders) > 1 or parsed.stochastic or options.keys() - {"name", "greedy"}:
        raise jaxdaw.InputError(
            "--data judges one run's greedy policy, and plays nothing. Leave out the flags for playing."
        )
    with showing_notices():
        run, policy = _run_and_policy(parsed)
        estimates = run.estimate(parsed.data, name=policy, gamma=parsed.gamma, **changes_from(parsed))
    columns = {name: [getattr(each, name) for each in estimates] for name in estimates[0]._fields}
    if parsed.json:
        print(json.dumps({"seeds": run.seeds} | columns | diverged_entry(run)))
    else:
        print_estimates(run, columns)


def _run_and_policy(parsed: argparse.Namespace) -> tuple["jaxdaw.Run", str]:
    """The one run that `eval` was given, and the policy that `DIR:NAME` or else `--policy` names."""
    from jaxdaw.runs.references import with_policy

    folder, policy = with_policy(parsed.folders[0])
    if not policy:
        policy = parsed.policy
    return jaxdaw.load(folder), policy


def stress(parsed: argparse.Namespace) -> int:
    """Search the scenarios' ranges for where a policy is furthest behind a baseline, or breaks a limit."""
    prepare_jax()
    from jaxdaw.cli.decisions import print_stress
    from jaxdaw.cli.progress import showing_notices
    from jaxdaw.cli.results import stress_json

    picture = parsed.map or f"{parsed.out.rpartition('.')[0]}.png"
    with showing_notices():
        result = jaxdaw.stress(
            parsed.folder, out=parsed.out, map=picture, overwrite=parsed.overwrite, **playing_options(parsed)
        )
    if parsed.json:
        print(stress_json(result))
    else:
        print_stress(result)
        print(f"The map is in {picture}, and the scenarios with any finds are in {parsed.out}")
    return 0


def watch(parsed: argparse.Namespace) -> int:
    """Write a GIF of the policy playing."""
    prepare_jax()
    run = jaxdaw.load(parsed.folder)
    print(run.watch(parsed.out, overwrite=parsed.overwrite, **playing_options(parsed)))
    return 0


def export(parsed: argparse.Namespace) -> int:
    """Write a policy as C or ONNX, or a tree as text, SVG or Python."""
    prepare_jax()
    from jaxdaw.cli.progress import showing_notices

    run = jaxdaw.load(parsed.folder)
    out = parsed.out
    if out is None and str(parsed.format).lower() == "onnx":
        seed = run.seeds[0] if parsed.seed is None else parsed.seed
        out = run.path / f"{parsed.policy}-{seed}.onnx"
    with showing_notices():
        content = jaxdaw.export(
            run,
            parsed.format,
            seed=parsed.seed,
            out=out,
            name=parsed.policy,
            verify=parsed.verify,
            fallback=parsed.fallback,
            overwrite=parsed.overwrite,
        )
    if out:
        print(out)
    else:
        print(content.removesuffix("\n"))
    return 0


def sweep(parsed: argparse.Namespace) -> int:
    """Train every point of a grid, or search for good settings. The same command continues it."""
    prepare_jax()
    from jaxdaw.cli.progress import sweep_display
    from jaxdaw.cli.tables import print_study

    with sweep_display() as show:
        study = jaxdaw.sweep(
            parsed.file,
            out=parsed.out,
            workers=parsed.workers,
            ray=parsed.ray,
            cpus=parsed.cpus,
            gpus=parsed.gpus,
            overwrite=parsed.overwrite,
            callback=show,
        )
    print_study(study)
    # A search expects some of its trials to go wrong, so only its winner, which is the last row, must finish.
    required = study.rows[-1:] if study.best else study.rows
    troubled = [row["point"] for row in required if row["status"] != "finished"]
    if troubled:
        raise jaxdaw.RunError(
            f"{len(troubled)} of {len(study.rows)} points failed, diverged or broke a limit, first {troubled[0]}."
        )
    return 0


def report(parsed: argparse.Namespace) -> int:
    """Compare runs in a table and a self-contained web page. With --scenarios or --episodes, play them too."""
    playing = playing_options(parsed)
    if playing:
        prepare_jax()
    from jaxdaw.cli.progress import showing_notices
    from jaxdaw.cli.tables import print_comparison

    ranges = dict(map(score_range, parsed.range))
    with showing_notices():
        findings = jaxdaw.report(
            *parsed.folders,
            ranges=ranges,
            out=parsed.out,
            title=parsed.title,
            figures=parsed.figures,
            format=parsed.format,
            plot=",".join(parsed.plot) or (),
            labels=dict(parsed.label),
            panels=",".join(parsed.panels) or (),
            table=parsed.table,
            tidy=parsed.tidy,
            csv=parsed.csv,
            overwrite=parsed.overwrite,
            **playing,
        )
    if findings.comparison:
        from jaxdaw.cli.decisions import print_paired

        print_paired(findings.comparison)
    else:
        print_comparison(findings)
        if any(record.is_baseline or record.keeps or record.scenarios for record in findings.records):
            print("That is from the logs alone. To play the runs and decide whether to ship one, add --episodes 200.")
    print(f"Saved in {parsed.out}")
    return 0


def convert(parsed: argparse.Namespace) -> int:
    """Print the config for another project's flags or file."""
    print(jaxdaw.convert(parsed.project, parsed.arguments), end="")
    return 0


def _close(run: "jaxdaw.Run") -> int:
    """Ends a command that trained: prints the summary, and fails if a seed diverged, breaks a limit or is behind."""
    from jaxdaw.cli.tables import print_summary
    from jaxdaw.runs.teacher_lead import teacher_wins

    print_summary(run)
    if run.failed_seeds:
        raise jaxdaw.RunError(f"These seeds diverged: {', '.join(map(str, run.failed_seeds))}.")
    _require_limits_kept(run)
    if message := teacher_wins(run.summary):
        raise jaxdaw.RunError(message)
    return 0


def _require_limits_kept(run: "jaxdaw.Run") -> None:
    from jaxdaw.runs.limits import none_holds

    if message := none_holds(run.summary):
        raise jaxdaw.RunError(message)
