"""Reading YAML as people save it, within limits."""

import re
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from yaml.parser import ParserError
from yaml.reader import ReaderError
from yaml.scanner import ScannerError

from jaxdaw.errors import InputError
from jaxdaw.settings.numerals import Written, check_list, read_float

MAX_BYTES = 1_000_000
MAX_DEPTH = 20
MAX_VALUES = 100_000

_EXPONENT = "!exponent"
_DECIMAL = "!decimal"
_YAML = "tag:yaml.org,2002:"


class _Extent(NamedTuple):
    """What a node holds once its aliases are expanded."""

    values: int
    characters: int
    levels: int


class _Loader(yaml.SafeLoader):
    """Checks each node as it is read, so that a refusal waits neither for the rest nor for aliases to expand."""

    def __init__(self, text: str | bytes) -> None:
        super().__init__(text)
        self.extents: dict[yaml.Node, _Extent] = {}
        self.depth = 0
        self.values = 0
        self.characters = 0

    def scan_to_next_token(self) -> None:
        """Skips tabs between values too. YAML and JSON allow them, and only PyYAML does not."""
        super().scan_to_next_token()
        while self.peek() == "\t" and (self.flow_level or not self.allow_simple_key):
            self.forward()
            super().scan_to_next_token()

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        event: Any = self.peek_event()
        if self.depth > MAX_DEPTH:
            raise _refusal(f"it nests deeper than {MAX_DEPTH} levels", event)
        values_before = self.values
        characters_before = self.characters
        self.depth += 1
        node: Any = super().compose_node(parent, index)
        self.depth -= 1
        if not isinstance(event, yaml.AliasEvent):
            self.values += 1
            if isinstance(node, yaml.ScalarNode):
                self.characters += len(node.value)
            levels = max((self.extents[child].levels + 1 for child in _children(node)), default=0)
            self.extents[node] = _Extent(self.values - values_before, self.characters - characters_before, levels)
            _check_keys(node)
            _check_commas(node)
        elif node in self.extents:
            self.values += self.extents[node].values
            self.characters += self.extents[node].characters
        else:
            raise _refusal(f"*{event.anchor} is inside what it refers to", event)
        if self.depth + self.extents[node].levels > MAX_DEPTH:
            raise _refusal(f"it nests deeper than {MAX_DEPTH} levels", event)
        if self.values > MAX_VALUES:
            raise _refusal(f"it expands to more than {MAX_VALUES:,} values", event)
        if self.characters > MAX_BYTES:
            raise _refusal(f"it expands to more than {MAX_BYTES:,} characters", event)
        return node

    def construct_whole(self, node: yaml.ScalarNode) -> int:
        # YAML 1.1 reads 010 as 8, [1,024] as [1, 20] and 1:30 as 90.
        if re.match(r"[-+]?0[\d_]|.*:", node.value):
            raise _ambiguous(node)
        return self.construct_yaml_int(node)

    def construct_float(self, node: yaml.ScalarNode) -> float:
        if ":" in node.value:
            raise _ambiguous(node)
        if re.fullmatch(r"[-+]?\d+\.\d+", node.value):
            return read_float(node.value)
        return self.construct_yaml_float(node)

    def construct_exponent(self, node: yaml.ScalarNode) -> float:
        """Reads a form such as 1e6 as a whole number, if it is one that JAX's integers can hold."""
        number = float(node.value)
        return int(number) if number.is_integer() and abs(number) < 2**31 else number


class _Dumper(yaml.SafeDumper):
    """A dumper of jaxdaw's own, so that the rules added to it change nobody else's."""


# YAML 1.1 reads 1e-4, -.5 and .5e3 as text. The dumper learns the same rules, so that it quotes text of those forms.
for _side in (_Loader, _Dumper):
    _side.add_implicit_resolver(_EXPONENT, re.compile(r"^[-+]?\d+(\.\d*)?[eE][-+]?\d+$"), list("-+0123456789"))
    _side.add_implicit_resolver(_DECIMAL, re.compile(r"^[-+]?\.\d+([eE][-+]?\d+)?$"), list("-+."))
_Loader.add_constructor(_EXPONENT, _Loader.construct_exponent)
_Loader.add_constructor(_DECIMAL, lambda _, node: Written(node.value))
_Loader.add_constructor(_YAML + "int", _Loader.construct_whole)
_Loader.add_constructor(_YAML + "float", _Loader.construct_float)
# No setting is a date, and a run could not store one.
for _tag in ("timestamp", "value"):
    _Loader.add_constructor(_YAML + _tag, _Loader.construct_yaml_str)
_Dumper.add_representer(Written, _Dumper.represent_float)


def is_yaml(name: str | Path) -> bool:
    return Path(name).suffix.lower() in (".yaml", ".yml")


def parse_yaml(text: str | bytes, source: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except ReaderError as error:
        problem = f"{error.reason} at position {error.position:,}"
        raise InputError(f"{source} is not plain text ({problem}). Save it as UTF-8.") from None
    except yaml.MarkedYAMLError as error:
        raise InputError(_explained(error, source)) from None
    except InputError as error:
        raise InputError(f"{source}, {error}") from None
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"{source} is not YAML: {error}") from None


def _explained(error: yaml.MarkedYAMLError, source: str) -> str:
    """PyYAML's error as a message, with a hint if a character that cannot be seen may be the cause."""
    place = f"{source}, line {error.problem_mark.line + 1}" if error.problem_mark else source
    problem = ", ".join(part for part in (error.context, error.problem) if part)
    message = f"{place}: {problem}."
    if "'\\t'" in problem:
        message += " Indent with spaces, not tabs."
    text = getattr(error.problem_mark, "buffer", "")
    if isinstance(error, ScannerError | ParserError) and "\xa0" in text:
        line = text.partition("\xa0")[0].count("\n") + 1
        message += f" Line {line} has a no-break space. Use a plain one."
    return message


def dump_yaml(values: Any) -> str:
    return yaml.dump(values, Dumper=_Dumper, sort_keys=False, allow_unicode=True)


def read_mapping(path: Path, needs: str = "settings such as `base: dqn` and `env: Maze`") -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    if len(data) > MAX_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_BYTES:,} bytes.")
    values = parse_yaml(data, str(path))
    if not isinstance(values, dict):
        problem = "is empty" if values is None else "is not a mapping"
        raise InputError(f"{path} {problem}. It needs {needs}.")
    return values


def _children(node: yaml.Node) -> list[yaml.Node]:
    if isinstance(node, yaml.MappingNode):
        return [child for pair in node.value for child in pair]
    return node.value if isinstance(node, yaml.SequenceNode) else []


def _check_keys(node: yaml.Node) -> None:
    if not isinstance(node, yaml.MappingNode):
        return
    seen = set()
    for key, _ in node.value:
        if isinstance(key, yaml.ScalarNode):
            if key.value in seen:
                raise _refusal(f"{key.value!r} is given twice. Keep one", key)
            seen.add(key.value)


def _check_commas(node: yaml.Node) -> None:
    """Checks a list in brackets as it was written, with or without a space after each comma."""
    if not isinstance(node, yaml.SequenceNode) or not node.flow_style:
        return
    unquoted = [item for item in node.value if isinstance(item, yaml.ScalarNode) and not item.style]
    text = ""
    previous_end = None
    for item in unquoted:
        if previous_end is not None:
            text += "," if item.start_mark.index == previous_end + 1 else ", "
        text += item.value
        previous_end = item.end_mark.index
    check_list(text, f"line {node.start_mark.line + 1}")


def _ambiguous(node: yaml.ScalarNode) -> yaml.MarkedYAMLError:
    return _refusal(f"{node.value} is ambiguous. Write a plain number, or put text in quotes", node)


def _refusal(problem: str, at: Any) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=at.start_mark)
