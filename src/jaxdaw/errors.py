"""The errors that jaxdaw raises on purpose, and helpers that word them."""

import difflib
import importlib
from collections.abc import Iterable
from types import ModuleType

_MOST_LISTED = 40


class InputError(ValueError):
    """The request cannot be carried out as it stands. The command exits with status 2."""


class RunError(RuntimeError):
    """A run went wrong after it had started. The command exits with status 1."""


class EnvError(RunError):
    """An environment raised, died or returned something outside its spaces."""


class Interrupted(KeyboardInterrupt):
    """A signal stopped a run, and its checkpoint is written. The command exits with status 130."""


class RunWarning(UserWarning):
    """Something that the user should know, but that does not stop the work."""


def unknown(kind: str, name: object, known: Iterable[str], listed_by: str = "jaxdaw list") -> InputError:
    """An error for a name that is not among `known`, with the nearest ones as a hint."""
    by_folded = {option.casefold(): option for option in known}
    nearest = difflib.get_close_matches(str(name).casefold(), by_folded, n=3)
    if nearest:
        hint = f"Did you mean {' or '.join(repr(by_folded[match]) for match in nearest)}?"
    elif not by_folded:
        hint = "Choose from: nothing (it takes none)."
    elif len(by_folded) <= _MOST_LISTED:
        hint = f"Choose from: {', '.join(by_folded.values())}."
    else:
        hint = f"`{listed_by}` shows what there is."
    return InputError(f"Unknown {kind} {name!r}. {hint}")


def missing_extra(extra: str, purpose: str) -> InputError:
    return InputError(f"{purpose} needs the {extra!r} extra: pip install 'jaxdaw[{extra}]'")


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Imports an optional dependency, or says which extra `purpose` needs."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise missing_extra(extra, purpose) from error


def no_formula(text: str) -> str:
    """Puts an apostrophe before text that starts like a formula, which a spreadsheet would otherwise run."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def printable(text: str) -> str:
    """Escapes line breaks and control characters, which would end a comment, act on a terminal or break an SVG."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
