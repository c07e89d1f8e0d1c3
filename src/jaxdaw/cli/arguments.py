"""The arguments of each command. Square brackets at the end of a help text hold the default."""

import argparse
import functools
import shutil
from collections.abc import Callable
from typing import Any

from jaxdaw.cli import commands
from jaxdaw.cli.flags import add_data_flags, add_onnx_flags, add_setting_flags
from jaxdaw.converters.converting import PROJECTS
from jaxdaw.settings.config import Config


def add_commands(parser: argparse.ArgumentParser, config: Config) -> None:
    """Adds every command to `parser`. `train` gets a flag for each setting in `config`."""
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, function: Callable[[argparse.Namespace], int], **options: Any) -> argparse.ArgumentParser:
        text = function.__doc__
        subparser = subparsers.add_parser(name, help=text, description=text, allow_abbrev=False, **options)
        subparser.set_defaults(command=function, parser=subparser)
        return subparser

    command("list", commands.list_all)
    width = shutil.get_terminal_size((120, 0)).columns
    train = command(
        "train",
        commands.train,
        usage="jaxdaw train PRESET|FILE.yaml [--SETTING VALUE ...]",
        formatter_class=functools.partial(argparse.HelpFormatter, max_help_position=48, width=width),
        epilog="After a preset or file, --help also lists its agent's settings: jaxdaw train dqn --help",
    )
    _declare_train(train, config)
    _declare_resume(command("resume", commands.resume))
    _declare_fit(command("fit", commands.fit))
    _declare_baseline(command("baseline", commands.baseline))
    _declare_tune(command("tune", commands.tune))
    _declare_eval(command("eval", commands.evaluate))
    _declare_stress(command("stress", commands.stress))
    _declare_watch(command("watch", commands.watch))
    _declare_export(command("export", commands.export))
    _declare_sweep(command("sweep", commands.sweep))
    _declare_report(command("report", commands.report))
    _declare_convert(command("convert", commands.convert))


def _declare_train(parser: argparse.ArgumentParser, config: Config) -> None:
    parser.add_argument("source", metavar="PRESET|FILE.yaml", help="A preset from `jaxdaw list`, or a config file.")
    add_setting_flags(parser, config)
    _add_ray(parser)


def _declare_resume(parser: argparse.ArgumentParser) -> None:
    _add_folder(parser)
    parser.add_argument("--steps", metavar="N", help="A new total budget. Schedules keep their original length.")
    parser.add_argument("--device", help="auto, cpu, gpu, or chosen ones such as gpu:0,1.")
    parser.add_argument("--checkpoint-seconds", metavar="T", help="Seconds between checkpoints.")
    _add_ray(parser)


def _declare_fit(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "plant", metavar="PLANT.yaml", help="The plant's description. Given a log instead, it prints a first one."
    )
    parser.add_argument("--out", metavar="DIR", default="simulator", help="The simulator's folder. [simulator]")
    parser.add_argument("--overwrite", action="store_true", help="Replace a simulator that is there.")
    parser.add_argument("--seed", metavar="S", default=0, help="The seed of the fit. [0]")
    parser.add_argument("--lags", metavar="N", help="Earlier rows that the networks read. [chosen by held-out error]")
    parser.add_argument("--units", metavar="N", help="Hidden units of each network. [chosen by held-out error]")


def _declare_baseline(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "source",
        metavar="module:function|FILE.onnx|random",
        help="A function takes a raw observation and returns an action. A class or object with reset() may keep state.",
    )
    _add_rule_flags(parser)
    add_onnx_flags(parser)


def _declare_tune(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="module:rule", help="A function or a class, as for baseline.")
    parser.add_argument(
        "--range",
        action="append",
        default=[],
        metavar="NAME=LOW,HIGH",
        help="A keyword argument to tune. [each float, from a tenth of its default to ten times it]",
    )
    parser.add_argument("--generations", metavar="N", help="Generations of the search, of 36 episodes each. [40]")
    _add_rule_flags(parser)


def _add_rule_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--env", metavar="ID", required=True, help="The environment's id.")
    parser.add_argument("--out", metavar="DIR", help="The run folder. [a new one under runs/]")
    parser.add_argument("--scenarios", metavar="FILE.yaml", help="Named options and ranges. Each episode draws one.")
    parser.add_argument("--episodes", metavar="N", help="Episodes to play for the score that is stored. [20]")
    parser.add_argument(
        "--action-masks", metavar="true|false", default=True, help="Hold the policy to the action masks. [true]"
    )
    _add_limit(parser)
    _add_episode_flags(parser)
    _add_env_option(parser)


def _declare_eval(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folders", nargs="+", metavar="DIR", help="Run folders. DIR:NAME picks a policy of one.")
    parser.add_argument(
        "--episodes", metavar="N", help="Episodes for each seed. [the run's eval_episodes, or 100 to compare]"
    )
    parser.add_argument("--trace", metavar="FILE.csv|MINARI_ID", help="Write a row for each step, or a Minari dataset.")
    _add_overwrite(parser)
    parser.add_argument(
        "--data",
        metavar="FILE|MINARI_ID",
        help="Give the verdict of a plant's log, or estimate a value from a dataset.",
    )
    parser.add_argument("--gamma", metavar="X", help="With --data, the discount. [the agent's, or 0.99]")
    add_data_flags(parser)
    parser.add_argument("--stochastic", action="store_true", help="Sample actions, in place of the greedy ones.")
    parser.add_argument("--json", action="store_true", help="Print every episode as JSON.")
    _add_policy(parser, default="main")
    _add_fallback(parser)
    _add_comparison_flags(parser)
    _add_episode_flags(parser)
    _add_env_option(parser)
    _add_other_env(parser)


def _declare_stress(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", help="A run folder. DIR:NAME picks one of its policies.")
    parser.add_argument("--scenarios", metavar="FILE.yaml", help="Scenarios with ranges to search. [the run's own]")
    parser.add_argument("--against", metavar="DIR", help="The baseline. [the one that the run was trained against]")
    _add_limit(parser)
    parser.add_argument(
        "--episodes", metavar="N", help="Episodes in all, with the baseline's. [1,000 for each seed of each run]"
    )
    parser.add_argument(
        "--out", metavar="FILE.yaml", default="stress.yaml", help="The scenarios with the finds added. [stress.yaml]"
    )
    parser.add_argument("--map", metavar="FILE", help="The map, as PNG, SVG or PDF. [--out's name, with .png]")
    _add_overwrite(parser)
    parser.add_argument("--json", action="store_true", help="Print the result as JSON.")
    _add_policy(parser, default="main")
    _add_fallback(parser)
    _add_seed_and_steps(parser)
    _add_env_option(parser)
    _add_other_env(parser)


def _declare_watch(parser: argparse.ArgumentParser) -> None:
    _add_folder(parser)
    parser.add_argument("--out", metavar="FILE.gif", help="Where to write the GIF. [watch-SEED.gif in the run folder]")
    _add_overwrite(parser)
    parser.add_argument("--seed", metavar="S", type=int, help="Which trained seed plays. [the first]")
    _add_policy(parser, default="main")
    _add_fallback(parser)
    _add_env_option(parser)
    _add_other_env(parser)


def _declare_export(parser: argparse.ArgumentParser) -> None:
    _add_folder(parser)
    parser.add_argument("--format", help="c or onnx, or for a tree text, svg or python. [--out's suffix, or text]")
    parser.add_argument("--seed", metavar="S", type=int, help="Which trained seed's policy to export. [the first]")
    parser.add_argument("--out", metavar="FILE", help="Where to write it. [stdout, or the run folder for onnx]")
    _add_overwrite(parser)
    parser.add_argument(
        "--verify", action="store_true", help="Run the export beside the policy, and fail if they differ."
    )
    _add_policy(parser, default="main")
    _add_fallback(parser)


def _declare_sweep(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE.yaml", help="A config file with a `grid` or a `search`.")
    parser.add_argument("--out", metavar="DIR", help="Where each point gets a run folder. [runs/FILE]")
    parser.add_argument("--workers", metavar="N", help="Local processes that train points at once. [1]")
    parser.add_argument("--ray", metavar="ADDRESS", help="Join this Ray cluster: HOST:PORT, ray://HOST:PORT or auto.")
    parser.add_argument("--cpus", metavar="N", help="Cores for each point. [an equal share, or 1 on Ray]")
    parser.add_argument("--gpus", metavar="N", default=0, help="GPUs for each point on Ray. It may be a fraction. [0]")
    _add_overwrite(parser)


def _declare_report(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folders", nargs="+", metavar="DIR", help="Run folders, or folders that hold them.")
    parser.add_argument("--out", metavar="FILE.html", default="report.html", help="The web page. [report.html]")
    parser.add_argument("--title", help="The page's heading. [the folders' names]")
    parser.add_argument("--episodes", metavar="N", help="Play the runs on this many episodes of each scenario. [100]")
    parser.add_argument("--figures", metavar="DIR", help="Also save each chart in this folder.")
    parser.add_argument("--format", default="svg", help="The formats of the saved charts, such as pdf,png. [svg]")
    repeated: dict[str, Any] = {"action": "append", "default": []}
    parser.add_argument("--plot", metavar="NAME,NAME", help="Draw these logged quantities, such as loss.", **repeated)
    parser.add_argument(
        "--label",
        nargs=2,
        metavar=("WHAT", "LABEL"),
        help="Rename a task, or the method of a run or of settings such as memory=gru. The order sets the colours.",
        **repeated,
    )
    parser.add_argument("--panels", metavar="SETTING", help="Give each of its values a panel of its own.", **repeated)
    parser.add_argument("--table", metavar="FILE.md|FILE.tex", help="Save a table of methods by tasks.", **repeated)
    parser.add_argument("--tidy", metavar="FILE.csv", help="Save all that was logged, by run, seed and step.")
    parser.add_argument("--csv", metavar="FILE", help="Also save the ranking of the runs.")
    _add_overwrite(parser)
    parser.add_argument(
        "--range",
        action="append",
        default=[],
        metavar="ENV=LOW,HIGH",
        help="The returns that count as 0 and 1 when scores are normalised across environments.",
    )
    _add_policy(parser, default=None)
    _add_fallback(parser)
    _add_comparison_flags(parser)
    _add_episode_flags(parser)
    _add_env_option(parser)
    _add_other_env(parser)


def _declare_convert(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("project", metavar="|".join(PROJECTS), help="The project whose settings these are.")
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="That project's own command line.")


def _add_folder(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", help="A run folder.")


def _add_overwrite(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--overwrite", action="store_true", help="Replace a file that this command did not write, or that was edited."
    )


def _add_ray(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--ray", metavar="ADDRESS", help="Step a Gymnasium environment on this Ray cluster's nodes.")


def _add_policy(parser: argparse.ArgumentParser, default: str | None) -> None:
    parser.add_argument(
        "--policy", metavar="NAME", default=default, help="best, or another of the agent's policies. [main]"
    )


def _add_fallback(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--fallback",
        metavar="RULE",
        help="What acts outside the range that a policy was trained on: module:rule, a run or FILE.onnx. [the run's]",
    )


def _add_comparison_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--scenarios", metavar="FILE.yaml", help="A file that gives each scenario's name and environment options."
    )
    parser.add_argument(
        "--against", metavar="DIR", help="The run to compare the others with. [a baseline, or the first]"
    )
    _add_limit(parser)


def _add_limit(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--limit", action="append", help="What each episode must keep to, such as 'temp <= 80'.")


def _add_episode_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--env-info",
        action="append",
        metavar="NAME,NAME",
        help="Entries of the environment's info, totalled by episode. "
        "NAME:mean, :last, :max or :min gives that instead.",
    )
    _add_seed_and_steps(parser)


def _add_seed_and_steps(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--seed", metavar="S", help="The seed of the episodes. [0]")
    parser.add_argument("--episode-steps", metavar="N", help="Cut off longer episodes. [eval_episode_steps]")


def _add_env_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--env-option", action="append", metavar="KEY=VALUE", help="An argument for the environment.")


def _add_other_env(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--env", metavar="ID", help="Play in another environment with the same spaces.")
