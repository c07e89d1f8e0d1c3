"""MkDocs' hooks. They add the README, the examples that pages link to, and a reference made from the source."""

import dataclasses
import re
import typing
from collections.abc import Iterator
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


def on_files(files: Files, config: Any) -> Files:
    pages = {"index.md": read(ROOT / "README.md").replace("](docs/", "]("), "api.md": api(), "settings.md": settings()}
    linked = {path for page in files.documentation_pages() for path in EXAMPLE_LINK.findall(page.content_string)}
    for name, text in (pages | {f"{path}.md": example(ROOT / path) for path in linked}).items():
        files.append(File.generated(config, name, content=text))
    return files


def on_page_markdown(markdown: str, **_: Any) -> str:
    return EXAMPLE_LINK.sub(r"](\1.md)", markdown)


def read(path: Path) -> str:
    return path.read_text(encoding="utf-8")


def example(path: Path) -> str:
    shown = sorted(x for x in path.rglob("*") if x.suffix in (".py", ".toml", ".yaml")) if path.is_dir() else [path]
    parts = (f"**{x.relative_to(ROOT).as_posix()}**\n\n````{x.suffix[1:]}\n{read(x)}````" for x in shown)
    return "\n\n".join([f"# {path.name}", *parts])


def api() -> str:
    public = {name: getattr(jaxdaw, name) for name in jaxdaw.__all__}
    groups = [name for name, x in public.items() if x.__module__.startswith("jaxdaw.settings") and isinstance(x, type)]
    rest = sorted(public.keys() - groups, key=lambda name: (isinstance(public[name], type), name))
    links = ", ".join(f"[`{name}`](settings.md#{public[name].__name__.lower()})" for name in groups)
    entries = (f"::: jaxdaw.{name}" for name in rest)
    opening = f"Every name here is imported from `jaxdaw`. So are the classes of settings: {links}."
    return "\n\n".join(["# Python API", opening, *entries])


def settings() -> str:
    classes = [Config, *(type(default_agent(name)) for name in agent_names())]
    for cls in classes:
        inside = (group for field in settings_in(cls) for group in groups_of(cls, field))
        classes += [group for group in dict.fromkeys(inside) if group not in classes]
    opening = (
        "A setting has one name in a file, in Python and as a flag, where `agent.n_step` is `--agent.n-step`. "
        "`Config` is the top level, and its `agent` is one of the agents that follow it. These are the defaults, which "
        "[presets](#presets) change."
    )
    listed = [f"| `{name}` | {cell(preset_summary(name))} |" for name in presets()]
    ending = ["## Presets", "", "| Preset | For |", "|---|---|", *listed]
    return "\n".join(["# Settings", "", opening, "", *(line for cls in classes for line in table(cls)), *ending])


def groups_of(cls: type, field: dataclasses.Field) -> list[type]:
    held = default_of(field)
    choices = [kind for kind in kinds_of(cls, field.name).values() if isinstance(kind, type)]
    return choices or [type(held)] * dataclasses.is_dataclass(held)


def table(cls: Any) -> Iterator[str]:
    called = [f"Its {key} is `{getattr(cls, key)}`." for key in ("name", "kind") if is_constant(cls, key)]
    summary = "" if cls.__doc__.startswith(f"{cls.__name__}(") else " ".join(cls.__doc__.split())
    yield from (f"## {cls.__name__}", "", " ".join([summary, *called]).strip(), "")
    if settings_in(cls):
        yield from ("| Setting | Default | Meaning |", "|---|---|---|")
    for field in settings_in(cls):
        meaning = f"{cell(field.metadata['help'])} {allowed(cls, field)}"
        yield f"| `{field.name}` | {default(default_of(field))} | {meaning} |"
    yield ""


def is_constant(cls: Any, name: str) -> bool:
    return typing.get_origin(typing.get_type_hints(cls).get(name)) is typing.ClassVar


def allowed(cls: type, field: dataclasses.Field) -> str:
    hint, groups = typing.get_type_hints(cls)[field.name], groups_of(cls, field)
    literals = [x for x in (hint, *typing.get_args(hint)) if typing.get_origin(x) is typing.Literal]
    choices = [f"`{word}`" for literal in literals for word in typing.get_args(literal)]
    if choices := choices or [link(group) for group in groups] * (len(groups) > 1):
        return f"One of {', '.join(choices)}."
    bounds = [f"{relation.replace('_', ' ')} {bound:,}" for relation, bound in field.metadata["bounds"].items()]
    return f"{', '.join(bounds).capitalize()}." * bool(bounds)


def default(value: Any) -> str:
    if not dataclasses.is_dataclass(value):
        return f"`{spelt(value)}`"
    usual = {name: held for name, _, held in walk(type(value)())}
    changed = [f"`{name}: {spelt(held)}`" for name, _, held in walk(value) if held != usual.get(name)]
    return ", ".join([link(type(value)), *changed])


def spelt(value: Any) -> str:
    if isinstance(value, tuple):
        return f"[{', '.join(map(spelt, value))}]"
    return "null" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def link(group: type) -> str:
    return f"[{group.__name__}](#{group.__name__.lower()})"


def cell(text: str) -> str:
    return text.replace("|", r"\|")
