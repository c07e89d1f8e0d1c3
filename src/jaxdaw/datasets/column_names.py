"""What the name of a table's column says about it, and how a trace names a feature so that it is read as one."""

import re
from collections.abc import Collection, Iterable

from jaxdaw.core.naming import folded
from jaxdaw.errors import no_formula

GROUPS = ("scenario", "run", "seed")
"""A trace of several seeds, runs or scenarios numbers the episodes of each from 0."""
TRACE_START = ("episode", "step")
TRACE_END = ("reward", "terminated", "truncated")
END_FLAG = re.compile(r"dones?|terminals?|terminations|timeouts?|truncations")
ACTION = re.compile(r"action(\[\d+\])?")
TIME = re.compile(
    r"(ts|date|elapsed|((date|epoch|event|local|unix|utc)[ _]?)?time([ _]?(stamp|step))?)"
    r"([ _][(\[]?(s|ms|ns|sec|seconds|min|minutes|utc)[)\]]?)?"
)
OUTCOME = re.compile(r"returns?|(.*[\W_])?(after|cost|next|outcome|penalty|profit|result|revenue|reward)s?([\W_].*)?")
LAGGED = re.compile(r"(.*[\W_])?(lag|lagged|last|prev|previous)\d*([\W_].*)?")

_PANDAS_INDEX = re.compile(r"__index_level_\d+__|unnamed: \d+")
_FEATURE_PREFIX = "observation."


def is_never_a_feature(name: str, others: Collection[str]) -> bool:
    """Whether a folded name is that of an index, of the environment's info, or of another column's next value."""
    repeats_next_row = name.startswith("next_") and name.removeprefix("next_") in others
    return not name or repeats_next_row or name.startswith("info.") or bool(_PANDAS_INDEX.fullmatch(name))


def trace_columns(features: Iterable[str], info_keys: Iterable[str] = ()) -> tuple[list[str], list[str]]:
    """The columns of a trace's features, and of its info. A name that would be taken for another gets a prefix."""
    features = list(features)
    folded_features = set(map(folded, features))
    taken = set()

    def unused(name: str, prefix: str) -> str:
        while folded(name) in taken or _has_a_role(folded(name)):
            name = prefix + name
        taken.add(folded(name))
        return no_formula(name)

    feature_columns = []
    for name in features:
        would_be_left_out = is_never_a_feature(folded(name), folded_features)
        feature_columns.append(unused(_FEATURE_PREFIX + name if would_be_left_out else name, _FEATURE_PREFIX))
    return feature_columns, [unused(key, "info.") for key in info_keys]


def traced_names(columns: Iterable[str]) -> list[str]:
    """The features whose columns in a trace these are."""
    columns = [column.strip() for column in columns]
    bare = [column.removeprefix(_FEATURE_PREFIX) for column in columns]
    written, _ = trace_columns(bare)
    pairs = zip(columns, bare, written, strict=True)
    names = [name if column == as_written else column for column, name, as_written in pairs]
    return [name[1:] if no_formula(name[1:]) == name else name for name in names]


def _has_a_role(name: str) -> bool:
    return name in (*GROUPS, *TRACE_START, *TRACE_END) or bool(ACTION.fullmatch(name) or END_FLAG.fullmatch(name))
