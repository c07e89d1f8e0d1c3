"""The command's entry: parsing, and turning errors into messages and exit statuses."""

import argparse
import contextlib
import itertools
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Any

import jaxdaw
from jaxdaw.cli import commands
from jaxdaw.cli.arguments import add_commands
from jaxdaw.cli.flags import normalised, refuse_leftovers, respelt_flags, with_kinds
from jaxdaw.cli.stderr import LastingStderr
from jaxdaw.errors import InputError, RunError, RunWarning
from jaxdaw.runs.systems import NEEDS_WSL, on_windows, require_posix
from jaxdaw.settings.config import Config
from jaxdaw.settings.sources import build_config

# Exit statuses.
FAILED = 1
BAD_INPUT = 2
INTERRUPTED = 130

_NEEDS_POSIX = ("train", "resume", "sweep", "baseline", "tune")


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = normalised(sys.argv[1:] if arguments is None else arguments)
    stderr: Any = None if sys.stderr is None else LastingStderr(sys.stderr)
    with warnings.catch_warnings(), contextlib.redirect_stderr(stderr):
        warnings.simplefilter("default", RunWarning)
        warnings.showwarning = _show_warning
        try:
            _check_system(arguments)
            config = _named_config(arguments)
            if config.agent is not None:
                arguments = respelt_flags(config, arguments)
            parsed, leftovers = _parser(config).parse_known_args(arguments)
            refuse_leftovers(leftovers, parsed.parser)
            return _run(parsed)
        except (InputError, RunError) as error:
            if "--debug" in arguments and error.__cause__:
                sys.excepthook(type(error), error, error.__traceback__)
            print(f"error: {error}", file=sys.stderr)
            return BAD_INPUT if isinstance(error, InputError) else FAILED
        except KeyboardInterrupt as interruption:
            message = str(interruption)
            print(message if message else "Interrupted.", file=sys.stderr)
            return INTERRUPTED
        except BrokenPipeError:
            # The reader has gone, as `head` does. Python would complain again when it flushes at exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return FAILED


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print(f"warning: {message}", file=sys.stderr)


def _check_system(arguments: Sequence[str]) -> None:
    """On Windows, refuses a command that writes runs. One that only reads or prints gets a warning."""
    asks_for_help = "-h" in arguments or "--help" in arguments
    if arguments and arguments[0] in _NEEDS_POSIX and not asks_for_help:
        require_posix()
    elif on_windows():
        warnings.warn(NEEDS_WSL, RunWarning, stacklevel=2)


def _run(parsed: argparse.Namespace) -> int:
    try:
        return parsed.command(parsed)
    except SystemExit as exit:
        if parsed.command is commands.convert:  # It parses another project's flags.
            raise
        raise RunError(f"Code that the command ran called sys.exit({exit.code!r}), so its work is not done.") from exit


def _parser(config: Config) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("jaxdaw", description="Deep reinforcement learning in JAX.")
    parser.add_argument("--version", action="version", version=f"jaxdaw {jaxdaw.__version__}")
    add_commands(parser, config)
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
