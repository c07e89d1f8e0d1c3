"""Declaring a setting, and reading its value from Python, YAML or a flag in one way."""

import copy
import dataclasses
import functools
import operator
import re
import types
import typing
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from importlib.metadata import EntryPoint
from typing import Any, Literal, NewType, TypeVar, dataclass_transform

from jaxdaw.errors import InputError, unknown
from jaxdaw.settings.migrations import refuse_renamed
from jaxdaw.settings.numerals import check_list, read_number
from jaxdaw.settings.spellings import canonical, respelt

T = TypeVar("T")

Formula = NewType("Formula", str)
"""Text that stays whole in a list, whatever commas and quotes it has."""

INT32_MAX = 2**31 - 1

_BOUNDS = {"at_least": operator.ge, "above": operator.gt, "at_most": operator.le, "below": operator.lt}
_TRUTH = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
# A comma inside quotes or brackets is part of a name, as in "Temp, C" or observation[0, 1].
_BRACKETED = r"\[[^\[\]]*\]|\([^()]*\)"
_NAME = re.compile(rf"""\s*(?:"([^"]*)"|'([^']*)'|((?>{_BRACKETED}|[^,])+?))\s*(?:,|$)""")
_LIST = re.compile(r"\[((?:[^\[\]]|\[[^\[\]]*\])*)\]|\(((?:[^()]|\([^()]*\))*)\)")


def setting(
    default: T, help: str, *, traced: bool = False, kinds: Callable[[], dict] | None = None, **bounds: float
) -> T:
    """Declares a field of a settings class, with its help text.

    The bounds are `at_least`, `above`, `at_most` and `below`. Floats always enter the compiled program as arguments,
    and `traced` asks the same for a period. `kinds` lists the groups that the field may hold, where its type cannot
    because other packages add to them. A kind that it gives a text in place of a group is refused for that reason.
    """
    metadata = {"help": help, "traced": traced, "kinds": kinds, "bounds": bounds}
    return dataclasses.field(default_factory=lambda: default, metadata=metadata)


def default_of(field: dataclasses.Field) -> Any:
    return typing.cast(Any, field.default_factory)()


def settings_in(group: Any) -> list[dataclasses.Field]:
    """The fields of `group` that are settings. One that takes no part in comparisons is only a note about them."""
    return [field for field in dataclasses.fields(group) if field.compare]


@dataclass_transform(frozen_default=True, kw_only_default=True)
def settings_class(cls: type[T]) -> type[T]:
    """Makes a frozen dataclass that converts and checks its fields, then calls its own `check`."""

    def convert_fields(self: Any) -> None:
        for field in settings_in(self):
            value = _read(cls, field, getattr(self, field.name), name=field.name, held=default_of(field))
            object.__setattr__(self, field.name, value)
        if hasattr(self, "check"):
            self.check()

    setattr(cls, "__post_init__", convert_fields)  # noqa: B010
    made: Any = dataclasses.dataclass(frozen=True, kw_only=True)(cls)
    fields = made.__dataclass_fields__
    plain_init = made.__init__

    @functools.wraps(plain_init)
    def init(self: Any, **values: Any) -> None:
        for name in values.keys() - fields.keys():
            refuse_renamed(cls, name)
        plain_init(self, **once_each((respelt(name, fields), value) for name, value in values.items()))

    made.__init__ = init
    if not hasattr(made, "__getattr__"):
        made.__getattr__ = lambda self, name: object.__getattribute__(self, respelt(name, fields))
    return made


def updated(current: T, changes: Mapping[str, Any], prefix: str = "") -> T:
    """`current` with `changes` applied. Groups merge, and errors give the whole dotted name."""
    fields = {field.name: field for field in settings_in(current)}
    values = {}
    for name, value in _nested(changes, prefix, fields).items():
        if name not in fields:
            refuse_renamed(type(current), name, prefix)
            raise unknown("setting", prefix + name, (prefix + path for path, _, _ in walk(current)))
        values[name] = _read(type(current), fields[name], value, name=prefix + name, held=getattr(current, name))
    return dataclasses.replace(typing.cast(Any, current), **values)


def walk(group: Any, prefix: str = "") -> Iterator[tuple[str, dataclasses.Field, Any]]:
    """The dotted name, field and value of every setting in `group` and the groups inside it."""
    for field in settings_in(group):
        value = getattr(group, field.name)
        if dataclasses.is_dataclass(value):
            yield from walk(value, f"{prefix}{field.name}.")
        else:
            yield prefix + field.name, field, value


def switchable(group: Any, prefix: str = "") -> Iterator[tuple[str, str, str]]:
    """The dotted name, the help and the value of each `kind` that picks between groups."""
    for field in settings_in(group):
        value = getattr(group, field.name)
        if dataclasses.is_dataclass(value):
            if kinds := kinds_of(type(group), field.name):
                text = f"{field.metadata['help']} One of {', '.join(_offered(kinds))}."
                yield f"{prefix}{field.name}.kind", text, getattr(value, "kind")  # noqa: B009
            yield from switchable(value, f"{prefix}{field.name}.")


def with_kind(group: T, name: str, kind: str, prefix: str = "") -> T:
    """`group` with the dotted field `name` switched, and unchecked, since other changes may yet make it fit."""
    head, _, rest = name.partition(".")
    held = getattr(group, head)
    if rest:
        switched = with_kind(held, rest, kind, f"{prefix}{head}.")
    else:
        cls: Any = type(group)
        switched = _read(cls, cls.__dataclass_fields__[head], kind, name=prefix + head, held=held)
    result = copy.copy(group)
    object.__setattr__(result, head, switched)
    return result


def plain(value: Any) -> Any:
    """Settings as the dicts and lists that YAML and JSON can hold."""
    if dataclasses.is_dataclass(value):
        entries = {}
        for field in settings_in(value):
            held = getattr(value, field.name)
            if kinds_of(type(value), field.name):
                entries[field.name] = {"kind": held.kind, **plain(held)}
            else:
                entries[field.name] = plain(held)
        return entries
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [plain(item) for item in value]
    return value


def dotted(values: Mapping[str, Any], prefix: str = "", whole: str | None = None) -> Iterator[tuple[str, Any]]:
    """The entries of nested mappings, by dotted name. One whose key is `whole` stays a mapping."""
    for key, value in values.items():
        if isinstance(value, Mapping) and key != whole:
            yield from dotted(value, f"{prefix}{key}.", whole)
        else:
            yield f"{prefix}{key}", value


def own_spelling(group: Any, name: str) -> str:
    """A dotted name in the spelling that `walk` gives it, as far as it names a setting."""
    if not dataclasses.is_dataclass(group):
        return name
    head, dot, rest = name.partition(".")
    head = respelt(head, vars(group))
    return head + dot + own_spelling(getattr(group, head, None), rest)


def once_each(entries: Iterable[tuple[str, T]], prefix: str = "") -> dict[str, T]:
    """The entries as a dict. Two spellings of one name get past YAML's own check, so a repeat is refused here."""
    found: dict[str, T] = {}
    for name, value in entries:
        if name in found:
            raise _given_twice(prefix + name)
        found[name] = value
    return found


def take(values: dict[str, Any], *names: str) -> dict[str, Any]:
    """Removes the entries called `names`, in any spelling, and returns them."""
    keys = [key for key in values if canonical(key) in names]
    return once_each((canonical(key), values.pop(key)) for key in keys)


def _given_twice(name: str) -> InputError:
    return InputError(f"The setting {name!r} is given twice, perhaps in two spellings. Keep one.")


def _nested(changes: Mapping[str, Any], prefix: str, known: Container[str] = ()) -> dict[str, Any]:
    """Groups dotted keys under their first part. The rest keeps its spelling, which an environment's options need."""
    nested: dict[str, Any] = {}
    for key, value in changes.items():
        head, _, rest = str(key).strip().partition(".")
        name = respelt(canonical(head), known)
        entry = {rest: value} if rest else value
        if name in nested:
            earlier = _as_group(nested[name])
            later = _as_group(entry)
            if earlier is None or later is None or earlier.keys() & later.keys():
                repeated = f"{name}.{canonical(rest)}" if rest else name
                raise _given_twice(prefix + repeated)
            entry = {**earlier, **later}
        nested[name] = entry
    return nested


def _as_group(value: Any) -> Mapping[str, Any] | None:
    """`value` as a group's entries, if it can be that. A group's kind may be given alone, beside its other settings."""
    if isinstance(value, str):
        return {"kind": value}
    return value if isinstance(value, Mapping) else None


_hints = functools.cache(typing.get_type_hints)


@functools.cache
def kinds_of(cls: Any, name: str) -> dict[str, Any]:
    """The groups that a field may hold by their `kind`, if it has a choice. Some may be entry points."""
    if listed := cls.__dataclass_fields__[name].metadata["kinds"]:
        return listed()
    groups = [option for option in typing.get_args(_hints(cls)[name]) if dataclasses.is_dataclass(option)]
    return {typing.cast(Any, group).kind: typing.cast(type, group) for group in groups}


def _offered(kinds: Mapping[str, Any]) -> list[str]:
    return [kind for kind, group in kinds.items() if not isinstance(group, str)]


def _group(kinds: Mapping[str, Any], wanted: Any, name: str) -> type:
    for kind, group in kinds.items():
        if canonical(kind) == canonical(wanted):
            if isinstance(group, str):
                raise InputError(f"{name} is {kind}, which {group}.")
            return _loaded(group) if isinstance(group, EntryPoint) else group
    raise unknown(f"{name}.kind", wanted, _offered(kinds))


def _loaded(entry: EntryPoint) -> type:
    """A run stores the group's `kind`, so only that name could open it again."""
    group: Any = entry.load()
    if not dataclasses.is_dataclass(group) or canonical(getattr(group, "kind", "")) != canonical(entry.name):
        raise InputError(f"The entry point {entry.value} must be a settings class whose `kind` is {entry.name!r}.")
    return typing.cast(type, group)


def _read(cls: type, field: dataclasses.Field, value: Any, *, name: str, held: Any) -> Any:
    """`value` as the new value of a field that so far holds `held`. Errors call the field `name`."""
    if value is held and dataclasses.is_dataclass(value):
        # Listing the kinds is slow, and a default needs no check.
        return value
    kinds = kinds_of(cls, field.name)
    if kinds and callable(value) and getattr(value, "kind", None) not in kinds:
        keyword = name.removeprefix("agent.").replace(".", "_")
        raise InputError(
            f"{name} is {value!r}, but settings can hold only a kind that has an entry point. "
            f"Register it, or pass it as a keyword: jaxdaw.train(..., {keyword}=...)."
        )
    if kinds and isinstance(value, str | None):
        value = {"kind": value}
    if dataclasses.is_dataclass(held) and isinstance(value, Mapping):
        changes = _nested(value, f"{name}.")
        if kinds and "kind" in changes:
            group = _group(kinds, changes.pop("kind"), name)
            if not isinstance(held, group):
                held = group()
        return updated(held, changes, f"{name}.")
    if kinds:
        if not isinstance(value, _group(kinds, getattr(value, "kind", value), name)):
            raise InputError(f"{name} is {value!r}, but must be a kind's name, its settings, or a group of values.")
        return value
    converted = convert(_hints(cls)[field.name], value, name)
    numbers = converted if isinstance(converted, tuple) else [converted]
    for number in numbers:
        for relation, bound in field.metadata["bounds"].items():
            if number is not None and not _BOUNDS[relation](number, bound):
                raise InputError(f"{name} is {value!r}, but must be {relation.replace('_', ' ')} {bound}.")
    return converted


def convert(hint: Any, value: Any, name: str) -> Any:
    """`value` as the type `hint`. Text is parsed, since flags and YAML's `1e-4` arrive as text."""
    origin = typing.get_origin(hint)
    arguments = typing.get_args(hint)
    word = canonical(value) if isinstance(value, str) else ""
    if origin in (types.UnionType, typing.Union):
        if value is None or word in ("none", "null"):
            return None
        return convert(arguments[0], value, name)
    if origin is Literal:
        choice = respelt(word, arguments)
        if choice not in arguments:
            raise InputError(f"{name} is {value!r}, but must be one of: {', '.join(arguments)}.")
        return choice
    if hint is Formula:
        return convert(str, value, name)
    if origin is tuple:
        return _convert_items(arguments[0], value, name)
    if hint is bool:
        if isinstance(value, bool):
            return value
        if word not in _TRUTH:
            raise InputError(f"{name} is {value!r}, but must be true or false.")
        return _TRUTH[word]
    if hint in (int, float):
        return read_number(hint, value, name)
    expected = hint if origin is None else origin
    if hint is not Any and not isinstance(value, expected):
        kind = "text" if hint is str else "a group of names and values"
        raise InputError(f"{name} is {value!r}, but must be {kind}.")
    return value


def _convert_items(hint: Any, value: Any, name: str) -> tuple[Any, ...]:
    """A list, text with commas or a single value, as a tuple of the type `hint`."""
    if isinstance(value, str) and hint is str:
        items = _names_in(value)
    elif isinstance(value, str) and hint is not Formula:
        check_list(value, name)
        items = value.strip("[]()").replace(",", " ").split()
    elif isinstance(value, list | tuple):
        items = value
    else:
        items = [value]
    return tuple(convert(hint, item, name) for item in items)


def _names_in(text: str) -> list[str]:
    """The names between commas, which may have spaces. The whole list may be in brackets."""
    if enclosed := _LIST.fullmatch(text.strip()):
        text = "".join(enclosed.groups(""))
    names = ["".join(spellings) for spellings in _NAME.findall(text)]
    return [name for name in names if name.strip()]
