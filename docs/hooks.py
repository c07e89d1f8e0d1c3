"""MkDocs' hooks. They add the README, the changelog, the examples that pages link to, and a generated reference."""

import dataclasses
import re
import typing
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File, Files

import jaxdaw
from jaxdaw.settings.agents import agent_names, default_agent
from jaxdaw.settings.config import Config
from jaxdaw.settings.fields import default_of, kinds_of, settings_in, walk
from jaxdaw.settings.sources import preset_summary, presets

ROOT = Path(__file__).parent.parent
EXAMPLE_LINK = re.compile(r"\]\(\.\./(examples/[^)]+)\)")
EXAMPLE_SUFFIXES = (".py", ".toml", ".yaml")


def on_files(files: Files, config: Any) -> Files:
    """MkDocs calls this with the pages in `docs/`. It adds the generated ones."""
    pages = {
        "index.md": page_from_root("README.md"),
        "changelog.md": page_from_root("CHANGELOG.md"),
        "api.md": api_page(),
        "settings.md": settings_page(),
    }
    for page in files.documentation_pages():
        for path in EXAMPLE_LINK.findall(page.content_string):
            pages[f"{path}.md"] = example_page(ROOT / path)
    for name, text in pages.items():
        files.append(File.generated(config, name, content=text))
    return files


def on_page_markdown(markdown: str, **_: Any) -> str:
    """MkDocs calls this with each page. A link to an example then leads to that example's generated page."""
    return EXAMPLE_LINK.sub(r"](\1.md)", markdown)


def page_from_root(name: str) -> str:
    """Returns a file from the repository's root, with links that work from inside `docs/`."""
    text = (ROOT / name).read_text(encoding="utf-8")
    return text.replace("](docs/", "](").replace("](CHANGELOG.md", "](changelog.md")


def example_page(path: Path) -> str:
    """Returns a page that shows an example's file, or all the source files in its folder."""
    files = [path]
    if path.is_dir():
        files = sorted(file for file in path.rglob("*") if file.suffix in EXAMPLE_SUFFIXES)
    parts = [f"# {path.name}"]
    for file in files:
        language = file.suffix.removeprefix(".")
        source = file.read_text(encoding="utf-8")
        parts.append(f"**{file.relative_to(ROOT).as_posix()}**")
        parts.append(f"````{language}\n{source}````")
    return "\n\n".join(parts)


def api_page() -> str:
    """Returns the reference of the public names: first the functions, and then the classes."""
    links = []
    functions = []
    classes = []
    for name in jaxdaw.__all__:
        value = getattr(jaxdaw, name)
        if not isinstance(value, type):
            functions.append(name)
        elif value.__module__.startswith("jaxdaw.settings"):
            links.append(f"[`{name}`](settings.md#{value.__name__.lower()})")
        else:
            classes.append(name)
    opening = (
        "This page is the reference of the functions and classes that you can import from `jaxdaw`. You can import the "
        f"classes of settings from there too, and they have a page of their own: {', '.join(links)}."
    )
    entries = [f"::: jaxdaw.{name}" for name in sorted(functions) + sorted(classes)]
    return "\n\n".join(["# Python API", opening, *entries])


def settings_page() -> str:
    """Returns the reference of every setting and every preset."""
    opening = (
        "This page lists every setting with its default, which a [preset](#presets) may change. A setting has the same "
        "name in a file, in Python and as a flag, where `agent.n_step` is written `--agent.n-step`. `Config` is the "
        "top level, and its `agent` is one of the agents that follow it."
    )
    lines = ["# Settings", "", opening, ""]
    for cls in settings_classes():
        lines += section(cls)
    lines += ["## Presets", "", "| Preset | What it is for |", "|---|---|"]
    lines += [f"| `{name}` | {escaped(preset_summary(name))} |" for name in presets()]
    return "\n".join(lines)


def settings_classes() -> list[type]:
    """Returns `Config`, the agents' settings, and then every group of settings inside those."""
    classes = [Config, *(type(default_agent(name)) for name in agent_names())]
    # The list grows while it is walked, so that groups inside groups are found too.
    for cls in classes:
        for field in settings_in(cls):
            classes += [group for group in groups_of(cls, field) if group not in classes]
    return classes


def groups_of(cls: type, field: dataclasses.Field) -> list[type]:
    """Returns the classes of settings that a field can hold. A plain value has none."""
    kinds = [kind for kind in kinds_of(cls, field.name).values() if isinstance(kind, type)]
    if kinds:
        return kinds
    default = default_of(field)
    if dataclasses.is_dataclass(default):
        return [type(default)]
    return []


def section(cls: Any) -> list[str]:
    """Returns the lines of one class's heading, description and table of settings."""
    sentences = []
    # A dataclass that has no docstring is given its signature as one.
    if not cls.__doc__.startswith(f"{cls.__name__}("):
        sentences.append(" ".join(cls.__doc__.split()))
    for key in ("name", "kind"):
        if is_constant(cls, key):
            sentences.append(f"Its {key} is `{getattr(cls, key)}`.")
    lines = [f"## {cls.__name__}", "", " ".join(sentences), ""]
    if settings_in(cls):
        lines += ["| Setting | Default | Meaning |", "|---|---|---|"]
    for field in settings_in(cls):
        meaning = f"{escaped(field.metadata['help'])} {allowed_values(cls, field)}"
        lines.append(f"| `{field.name}` | {described_default(default_of(field))} | {meaning} |")
    return [*lines, ""]


def is_constant(cls: Any, name: str) -> bool:
    return typing.get_origin(typing.get_type_hints(cls).get(name)) is typing.ClassVar


def allowed_values(cls: type, field: dataclasses.Field) -> str:
    """Returns a sentence that gives a setting's choices or bounds, or nothing if it has neither."""
    hint = typing.get_type_hints(cls)[field.name]
    literals = [part for part in (hint, *typing.get_args(hint)) if typing.get_origin(part) is typing.Literal]
    words = [f"`{word}`" for literal in literals for word in typing.get_args(literal)]
    if words:
        return f"One of {', '.join(words)}."
    groups = groups_of(cls, field)
    if len(groups) > 1:
        return f"One of {', '.join(map(link_to, groups))}."
    bounds = [f"{relation.replace('_', ' ')} {bound:,}" for relation, bound in field.metadata["bounds"].items()]
    if bounds:
        return f"{', '.join(bounds).capitalize()}."
    return ""


def described_default(value: Any) -> str:
    """Shows a group of settings as a link to its class, followed by where it differs from that class's defaults."""
    if not dataclasses.is_dataclass(value):
        return f"`{as_yaml(value)}`"
    usual = {name: held for name, _, held in walk(type(value)())}
    changed = [f"`{name}: {as_yaml(held)}`" for name, _, held in walk(value) if held != usual.get(name)]
    return ", ".join([link_to(type(value)), *changed])


def as_yaml(value: Any) -> str:
    if isinstance(value, tuple):
        return f"[{', '.join(map(as_yaml, value))}]"
    if value is None:
        return "null"
    if isinstance(value, bool):
        return str(value).lower()
    return str(value)


def link_to(group: type) -> str:
    return f"[{group.__name__}](#{group.__name__.lower()})"


def escaped(text: str) -> str:
    """Makes text safe for a cell of a table."""
    return text.replace("|", r"\|")
