"""Fingerprints what a sweep's points are made from, so that all of them are made from the same."""

import ast
import hashlib
import json
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path

from jaxdaw.core.spaces import Spaces
from jaxdaw.envs.host.modules import pack_module
from jaxdaw.envs.simulator.folder import is_simulator, open_simulator
from jaxdaw.errors import InputError, import_extra
from jaxdaw.runs.references import with_policy
from jaxdaw.runs.storage.files import write_json
from jaxdaw.runs.storage.folder import newest_first
from jaxdaw.runs.storage.names import CHECKPOINTS, MANIFEST, POLICIES, SWEEP
from jaxdaw.settings.config import Config
from jaxdaw.settings.redaction import redacted

Sources = dict[str, str]
"""A fingerprint for each setting with its value, such as `data = week.csv`."""

_SETTINGS = ("data", "teacher", "fallback", "init_from", "env")


def sources_of(configs: Iterable[Config]) -> Sources:
    """One that is not on this machine is left out. A point that needs it says so itself."""
    named = {(setting, getattr(config, setting)) for config in configs for setting in _SETTINGS}
    sources = {}
    for setting, name in named:
        try:
            fingerprint = None if name is None else _fingerprint(setting, name)
        except (InputError, OSError, SyntaxError, ValueError):
            continue
        if fingerprint is not None:
            sources[f"{setting} = {name}"] = fingerprint
    return dict(sorted(sources.items()))


def names_as_sources(config: Config, spaces: Spaces) -> Sources:
    """An environment's code may be mended, but its features and actions must keep their names and their order."""
    if config.env is None:
        return {}
    task = redacted(config.env)
    if config.env_options:
        task += f" with {json.dumps(redacted(config.env_options), sort_keys=True)}"
    names = {"feature_names": spaces.feature_names, "action_names": spaces.action_names}
    return {f"{kind} of {task}": _text_digest(repr(own).casefold()) for kind, own in names.items() if own}


def require_same_sources(sources: Sources, recorded: Mapping[str, str]) -> None:
    for name, fingerprint in sources.items():
        if recorded.get(name, fingerprint) != fingerprint:
            raise InputError(
                f"{name} has changed since the sweep began, so its points could not be compared. Put back what it "
                "was, or choose another folder with --out."
            )


def recorded_sources(folder: Path) -> Sources:
    """Returns what the points in `folder` were made from. Until one has been trained, a source may still be mended."""
    if not (folder / SWEEP).exists() or not any(folder.glob(f"*/{CHECKPOINTS}/*/{MANIFEST}")):
        return {}
    return json.loads((folder / SWEEP).read_bytes()).get("sources", {})


def record_sources(folder: Path, sources: Sources) -> None:
    stored = json.loads((folder / SWEEP).read_bytes())
    if stored.get("sources", {}) != sources:
        write_json(folder / SWEEP, stored | {"sources": sources})


def _fingerprint(setting: str, name: str) -> str | None:
    if setting == "env":
        return open_simulator(name).fingerprint if is_simulator(name) else None
    path = Path(with_policy(name)[0]).expanduser()
    if path.is_file():
        return _digest([path])
    if (path / CHECKPOINTS).is_dir():
        return _digest(checkpoint / POLICIES for checkpoint in newest_first(path / CHECKPOINTS)[:1])
    if setting == "data":
        return _minari_digest(name)
    if setting in ("teacher", "fallback") and ":" in name:
        return _module_digest(name.partition(":")[0])
    return None


def _digest(files: Iterable[Path]) -> str | None:
    digests = []
    for path in files:
        with path.open("rb") as file:
            digests.append(hashlib.file_digest(file, "sha256").digest())
    return hashlib.sha256(b"".join(digests)).hexdigest() if digests else None


def _minari_digest(name: str) -> str | None:
    if Path(name).suffix:
        return None
    storage = import_extra("minari.storage", "minari", "A Minari dataset")
    files = (storage.get_dataset_path(name) / "data").rglob("*")
    return _digest(sorted(path for path in files if path.is_file()))


def _module_digest(module: str) -> str | None:
    """Fingerprints a module's code, and that of the user's modules that it imports. Comments do not count."""
    for root in (*sys.path, Path.cwd()):
        stem = Path(root, *module.split("."))
        for path in (stem / "__init__.py", stem.with_suffix(".py")):
            if path.is_file():
                imported = [code for name, code in sorted(pack_module(f"{module}:").items()) if name.endswith(".py")]
                return _text_digest("\n".join(ast.unparse(ast.parse(code)) for code in (path.read_bytes(), *imported)))
    return None


def _text_digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
