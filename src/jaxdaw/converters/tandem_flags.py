"""The command line of the Tandem DQN project, in the syntax of absl."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from jaxdaw.errors import InputError, unknown
from jaxdaw.settings.fields import convert

DEFAULTS: dict[str, Any] = {
    "environment_name": "pong",
    "use_sticky_actions": False,
    "environment_height": 84,
    "environment_width": 84,
    "replay_capacity": 1_000_000,
    "compress_state": True,
    "min_replay_capacity_fraction": 0.05,
    "batch_size": 32,
    "max_frames_per_episode": 108_000,
    "num_action_repeats": 4,
    "num_stacked_frames": 4,
    "exploration_epsilon_begin_value": 1.0,
    "exploration_epsilon_end_value": 0.01,
    "exploration_epsilon_decay_frame_fraction": 0.02,
    "eval_exploration_epsilon": 0.01,
    "target_network_update_period": 120_000,
    "additional_discount": 0.99,
    "max_abs_reward": 1.0,
    "seed": 1,
    "num_iterations": 200,
    "num_train_frames": 1_000_000,
    "num_eval_frames": 500_000,
    "learn_period": 16,
    "results_csv_path": "",
    "tied_layers": 0,
    "optimizer_active": "rmsprop",
    "optimizer_passive": "rmsprop",
    "network_active": "double_q",
    "network_passive": "double_q",
    "loss_active": "double_q",
    "loss_passive": "double_q",
}
_CHOICES = {
    "optimizer": ("rmsprop", "adam"),
    "network": ("double_q", "qr"),
    "loss": ("double_q", "double_q_v", "double_q_p", "double_q_pv", "qr", "q_regression"),
}
_TRUTH = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}
_BASES = {"0x": 16, "0o": 8}


def read_flags(arguments: Sequence[str]) -> dict[str, Any]:
    """The flags that were typed. A flag has one dash or two, and the last of a repeated one wins."""
    typed = {}
    strangers = []
    tolerated = set()
    remaining = _expanded(arguments, inside=())
    for argument in remaining:
        if argument == "--":
            break
        if not argument.startswith("-"):
            if strangers and strangers[-1] not in tolerated:
                # This may be the value of an unknown flag, which is the mistake to report.
                break
            raise InputError(f"Unexpected argument {argument!r}. A switch is --name, --noname or --name=false.")
        name, equals, text = argument.removeprefix("-").removeprefix("-").partition("=")
        if isinstance(DEFAULTS.get(name), bool):
            typed[name] = _value(name, text) if equals else True
        elif name.startswith("no") and isinstance(DEFAULTS.get(name[2:]), bool):
            if equals:
                raise InputError(f"--{name} takes no value.")
            typed[name[2:]] = False
        elif name in DEFAULTS:
            typed[name] = _value(name, text if equals else _next(name, remaining))
        elif name == "undefok":
            names = text if equals else _next(name, remaining)
            for each in names.split(","):
                tolerated |= {each.strip(), f"no{each.strip()}"}
        else:
            strangers.append(name)
    for name in strangers:
        if name not in tolerated:
            raise unknown("Tandem DQN flag", f"--{name}", [f"--{flag}" for flag in DEFAULTS])
    leftover = next(remaining, None)
    if leftover is not None:
        raise InputError(f"Unexpected argument {leftover!r} after --.")
    return typed


def _expanded(arguments: Sequence[str], inside: tuple[Path, ...]) -> Iterator[str]:
    """Puts the lines of each `--flagfile` in its place. `inside` holds the files that led here."""
    remaining = iter(arguments)
    for argument in remaining:
        name, equals, text = argument.partition("=")
        if name not in ("--flagfile", "-flagfile"):
            yield argument
            continue
        path = Path(text if equals else _next("flagfile", remaining)).expanduser().resolve()
        if path in inside:
            raise InputError(f"The flag file {path} includes itself.")
        try:
            lines = [line.strip() for line in path.read_text(encoding="utf-8-sig").splitlines()]
        except (OSError, UnicodeError) as error:
            raise InputError(f"Cannot read the flag file {path}: {error}") from None
        flags = [line for line in lines if line and not line.startswith(("#", "//"))]
        yield from _expanded(flags, inside=(*inside, path))


def _next(name: str, remaining: Iterator[str]) -> str:
    text = next(remaining, None)
    if text is None:
        raise InputError(f"--{name} needs a value.")
    return text


def _value(name: str, text: str) -> Any:
    kind = type(DEFAULTS[name])
    choices = _CHOICES.get(name.partition("_")[0], ())
    if choices and text not in choices:
        raise InputError(f"--{name} is {text!r}, but must be one of: {', '.join(choices)}.")
    if kind is bool and text.lower() in _TRUTH:
        return _TRUTH[text.lower()]
    if kind is int and text[:2] in _BASES:
        try:
            return int(text, _BASES[text[:2]])
        except ValueError:
            raise InputError(f"--{name} is {text!r}, but must be a whole number.") from None
    return convert(kind, text, f"--{name}")
