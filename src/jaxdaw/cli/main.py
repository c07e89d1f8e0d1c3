"""The command's entry: parsing, and turning errors into messages and exit statuses."""

import argparse
import contextlib
import functools
import itertools
import os
import shutil
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import jaxdaw
from jaxdaw.cli import commands
from jaxdaw.cli.flags import add_data_flags, add_setting_flags, normalised, refuse_leftovers, respelt_flags, with_kinds
from jaxdaw.cli.stderr import LastingStderr
from jaxdaw.converters.converting import PROJECTS
from jaxdaw.errors import InputError, RunError, RunWarning
from jaxdaw.runs.storage.compilation_cache import repairing_cache
from jaxdaw.runs.systems import NEEDS_WSL, on_windows, require_posix
from jaxdaw.settings.config import Config
from jaxdaw.settings.sources import build_config

FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = normalised(sys.argv[1:] if arguments is None else arguments)
    stderr: Any = sys.stderr and LastingStderr(sys.stderr)
    with warnings.catch_warnings(), contextlib.redirect_stderr(stderr):
        warnings.simplefilter("default", RunWarning)
        warnings.showwarning = lambda message, *_, **__: print(f"warning: {message}", file=sys.stderr)
        try:
            _check_system(arguments)
            config = _named_config(arguments)
            arguments = respelt_flags(config, arguments) if config.agent else arguments
            parsed, leftovers = _parser(config).parse_known_args(arguments)
            refuse_leftovers(leftovers, parsed.parser)
            return _run(parsed)
        except (InputError, RunError) as error:
            if "--debug" in arguments and error.__cause__:
                sys.excepthook(type(error), error, error.__traceback__)
            print(f"error: {error}", file=sys.stderr)
            return BAD_INPUT if isinstance(error, InputError) else FAILED
        except KeyboardInterrupt as interruption:
            print(str(interruption) or "Interrupted.", file=sys.stderr)
            return INTERRUPTED
        except BrokenPipeError:
            # The reader has gone, as `head` does. Python would complain again when it flushes at exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return FAILED


def _check_system(arguments: Sequence[str]) -> None:
    """What only reads or prints can do without WSL."""
    if {"train", "resume", "sweep", "baseline"} & set(arguments[:1]) and not {"-h", "--help"} & set(arguments):
        require_posix()
    elif on_windows():
        warnings.warn(NEEDS_WSL, RunWarning, stacklevel=2)


def _run(parsed: argparse.Namespace) -> int:
    try:
        with repairing_cache():
            return parsed.command(parsed)
    except SystemExit as exit:
        if parsed.command is commands.convert:  # It parses another project's flags.
            raise
        raise RunError(f"Code that the command ran called sys.exit({exit.code!r}), so its work is not done.") from exit


def _parser(config: Config) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("jaxdaw", description="Deep reinforcement learning in JAX.")
    parser.add_argument("--version", action="version", version=f"jaxdaw {jaxdaw.__version__}")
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
    train.add_argument("source", metavar="PRESET|FILE.yaml", help="A preset from `jaxdaw list`, or a config file.")
    add_setting_flags(train, config)

    resume = command("resume", commands.resume)
    resume.add_argument("--steps", metavar="N", help="A new total budget. Schedules keep their first length.")
    resume.add_argument("--device", help="auto, cpu, gpu, or chosen ones such as gpu:0,1.")
    resume.add_argument("--checkpoint-seconds", metavar="T", help="Seconds between checkpoints.")
    for each in (train, resume):
        each.add_argument("--ray", metavar="ADDRESS", help="Step a Gymnasium environment on this Ray cluster's nodes.")

    baseline = command("baseline", commands.baseline)
    baseline.add_argument(
        "source",
        metavar="module:function|FILE.onnx|random",
        help="A function takes a raw observation and returns an action. A class or object with reset() may keep state.",
    )
    baseline.add_argument("--env", metavar="ID", required=True, help="The environment's id.")
    baseline.add_argument("--out", metavar="DIR", help="The run folder. [a new one under runs/]")
    baseline.add_argument("--episodes", metavar="N", help="Episodes for its stored score. [20]")
    baseline.add_argument("--action-masks", metavar="true|false", default=True, help="Hold it to the masks. [true]")

    evaluate = command("eval", commands.evaluate)
    evaluate.add_argument("folders", nargs="+", metavar="DIR", help="Run folders. DIR:NAME picks a policy of one.")
    evaluate.add_argument("--episodes", metavar="N", help="For each seed. [the run's eval_episodes, or 100 to compare]")
    evaluate.add_argument(
        "--trace", metavar="FILE.csv|MINARI_ID", help="Write a row for each step, or a Minari dataset."
    )
    evaluate.add_argument(
        "--data", metavar="FILE|MINARI_ID", help="Play nothing, and estimate its value from this log."
    )
    evaluate.add_argument("--gamma", metavar="X", help="With --data, the discount. [the agent's, or 0.99]")
    add_data_flags(evaluate)
    evaluate.add_argument("--stochastic", action="store_true", help="Sample actions, in place of the greedy ones.")
    evaluate.add_argument("--json", action="store_true", help="Print every episode as JSON.")

    watch = command("watch", commands.watch)
    watch.add_argument("--out", metavar="FILE.gif", help="Where to write it. [watch-SEED.gif in the run folder]")
    watch.add_argument("--seed", metavar="S", type=int, help="Which trained seed plays. [the first]")

    export = command("export", commands.export)
    export.add_argument("--format", help="onnx, or for a tree text, svg, python or c. [--out's suffix, or text]")
    export.add_argument("--seed", metavar="S", type=int, help="Which trained seed's policy. [the first]")
    export.add_argument("--out", metavar="FILE", help="Where to write it. [stdout, or the run folder for onnx]")
    export.add_argument(
        "--verify", action="store_true", help="Run the export beside the policy, and fail if they differ."
    )

    sweep = command("sweep", commands.sweep)
    sweep.add_argument("file", metavar="FILE.yaml", help="A config file with a `grid` or a `search`.")
    sweep.add_argument("--out", metavar="DIR", help="Where each point gets a run folder. [runs/FILE]")
    sweep.add_argument("--workers", metavar="N", help="Local processes. [1]")
    sweep.add_argument("--ray", metavar="ADDRESS", help="Join this Ray cluster: HOST:PORT, ray://HOST:PORT or auto.")
    sweep.add_argument("--cpus", metavar="N", help="For each point. [the cores over the workers, or 1 on Ray]")
    sweep.add_argument("--gpus", metavar="N", default=0, help="For each point on Ray. It may be a fraction. [0]")

    report = command("report", commands.report)
    report.add_argument("folders", nargs="+", metavar="DIR", help="Run folders, or folders that hold them.")
    report.add_argument("--out", metavar="FILE.html", default="report.html", help="The page. [report.html]")
    report.add_argument("--title", help="Its heading. [the folders' names]")
    report.add_argument("--episodes", metavar="N", help="Play the runs on this many episodes of each scenario. [100]")
    report.add_argument("--figures", metavar="DIR", help="Also save each chart in this folder.")
    report.add_argument("--format", default="svg", help="Theirs: svg or pdf. [svg]")
    report.add_argument("--csv", metavar="FILE", help="Also save the table.")
    report.add_argument(
        "--range", action="append", default=[], metavar="ENV=LOW,HIGH", help="Returns that count as 0, 1."
    )

    convert = command("convert", commands.convert)
    convert.add_argument("project", metavar="|".join(PROJECTS), help="Whose settings these are.")
    convert.add_argument("arguments", nargs=argparse.REMAINDER, help="Its own command line.")

    for subparser in (resume, watch, export):
        subparser.add_argument("folder", metavar="DIR", help="A run folder.")
    for subparser in (evaluate, watch, export, report):
        default, text = None if subparser is report else "main", "best, or another of the agent's policies. [main]"
        subparser.add_argument("--policy", metavar="NAME", default=default, help=text)
    for subparser in (evaluate, report):
        subparser.add_argument("--scenarios", metavar="FILE.yaml", help="Maps names to the options to play under.")
        subparser.add_argument("--against", metavar="DIR", help="What differences are from. [a baseline, or the first]")
    for subparser in (baseline, evaluate, report):
        text = "Entries of its info, totalled by episode. NAME:mean, :last, :max or :min gives that instead."
        subparser.add_argument("--env-info", action="append", metavar="NAME,NAME", help=text)
        subparser.add_argument("--seed", metavar="S", help="Seeds the episodes. [0]")
        subparser.add_argument("--episode-steps", metavar="N", help="Cut off longer episodes. [eval_episode_steps]")
    for subparser in (baseline, evaluate, watch, report):
        subparser.add_argument(
            "--env-option", action="append", metavar="KEY=VALUE", help="An argument for the environment."
        )
    for subparser in (evaluate, watch, report):
        subparser.add_argument("--env", metavar="ID", help="Play in another environment with the same spaces.")
    return parser


def _named_config(arguments: Sequence[str]) -> Config:
    """The config that `train` was given, since its agent decides which flags exist."""
    if arguments[:1] != ["train"]:
        return Config()
    for previous, argument in itertools.pairwise(arguments):
        is_value = previous.startswith("-") and "=" not in previous and previous not in ("-h", "--help")
        if not argument.startswith("-") and not is_value:
            with warnings.catch_warnings(action="ignore"):  # The command reads the file again.
                return with_kinds(build_config(argument), arguments)
    return Config()
