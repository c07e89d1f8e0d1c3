"""The rule that a policy hands over to. It is held as a checkpoint, a baseline's or a trained run's."""

import contextlib
import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxdaw.core.outputs import ALONE_POLICY, MAIN_POLICY
from jaxdaw.core.spaces import Spaces
from jaxdaw.errors import InputError
from jaxdaw.policies.fallback import Fallback
from jaxdaw.policies.matching import match_spaces
from jaxdaw.policies.outside import RANDOM, OutsidePlayer, is_onnx, open_outside, source_name
from jaxdaw.policies.player import Player, greedy_actions, is_memoryless
from jaxdaw.policies.protocol import reads_reward
from jaxdaw.policies.trained_range import TrainedRange, tested_places
from jaxdaw.policies.translated import translated
from jaxdaw.runs.evaluation.recording import Request, record_once
from jaxdaw.runs.objects import FALLBACK_OBJECT
from jaxdaw.runs.references import with_run_policy
from jaxdaw.runs.storage.checkpoint import Checkpoint, latest_checkpoint
from jaxdaw.runs.storage.names import CHECKPOINTS, FALLBACK
from jaxdaw.runs.stored_agent import AgentPolicies
from jaxdaw.runs.stored_baseline import POLICY_OBJECT, BaselinePolicies, stored_form
from jaxdaw.runs.task import Task
from jaxdaw.settings.baseline import Baseline
from jaxdaw.settings.config import Config
from jaxdaw.settings.limits import parse_limit
from jaxdaw.settings.onnx_reading import OnnxReading

_TRIAL_STEPS = 200


class Rule(NamedTuple):
    checkpoint: Checkpoint
    """Its manifest also has the `source` that the user named, and the name of the `policy` to play."""
    function: Any = None
    """The user's Python object, if it has no name that can be imported."""

    @property
    def name(self) -> str:
        return self.checkpoint.manifest["source"]

    def store(self, folder: Path) -> None:
        """Copies it into a run's folder, so that the run's policy does not change when the source does."""
        path = folder / FALLBACK / str(self.checkpoint.step)
        dataclasses.replace(self.checkpoint, path=path).write(self.checkpoint.policies(), [])

    def fallback(self, trained: TrainedRange, spaces: Spaces, playing_seed: int) -> Fallback:
        """This imports the rule's code, if it has any. Each fallback has its own state."""
        checkpoint = self.checkpoint
        config = checkpoint.config
        objects = {} if self.function is None else {POLICY_OBJECT: self.function}
        policies = (BaselinePolicies if config.is_baseline else AgentPolicies)(checkpoint, objects)
        with _blaming_fallback():
            inferred = config.data is not None and not config.has_env
            match = match_spaces(spaces, checkpoint.spaces, found_in="the run", trained_in=self.name, inferred=inferred)
            player = policies.player(config.seed, checkpoint.manifest["policy"], playing_seed)
        keeps_state, needs_reward = _traits_of(player)
        return Fallback(translated(player, match), trained, match.found, keeps_state, needs_reward)

    def try_in(self, task: Task) -> None:
        """Refuses a rule that cannot act, before anything is trained."""
        player = self.fallback(TrainedRange(()), task.spaces, playing_seed=0).rule
        with _blaming_fallback():
            if task.env is not None:
                record_once(task.env, player, Request(1, _TRIAL_STEPS))
            elif task.dataset is not None:
                percepts = task.dataset.percepts(np.arange(min(_TRIAL_STEPS, len(task.dataset.first))))
                greedy_actions(player, jax.tree.map(lambda leaf: leaf[:, None], percepts), task.spaces)


def named_rule(source: Any, spaces: Spaces, onnx: OnnxReading) -> Rule:
    """`source` is a run's folder, `DIR:NAME`, or anything that a baseline may be."""
    if not tested_places(spaces):
        raise InputError(
            "fallback needs numbers or choices whose range can be tested, but this observation has only images. "
            "Leave it out."
        )
    folder, policy = with_run_policy(source) if isinstance(source, str) else (None, None)
    with _blaming_fallback():
        if folder is not None and _means_a_run(folder):
            checkpoint = _checkpoint_of_run(Path(folder).expanduser(), policy)
        else:
            checkpoint = _checkpoint_of_outside(source, spaces, onnx)
    names = {"source": source_name(source), "policy": MAIN_POLICY if policy in (None, ALONE_POLICY) else policy}
    checkpoint = dataclasses.replace(checkpoint, manifest=checkpoint.manifest | names)
    return Rule(checkpoint, None if isinstance(source, str) else source)


def stored_rule(folder: Path) -> Rule | None:
    """The copy in a run's folder. Reading it executes nothing."""
    parent = folder / FALLBACK
    checkpoint = latest_checkpoint(parent, with_states=False) if parent.is_dir() else None
    return None if checkpoint is None else Rule(checkpoint)


def _means_a_run(name: str) -> bool:
    return Path(name).expanduser().is_dir() or not (":" in name or is_onnx(name) or name == RANDOM)


def _checkpoint_of_run(folder: Path, policy: str | None) -> Checkpoint:
    parent = folder / CHECKPOINTS
    checkpoint = latest_checkpoint(parent, with_states=False) if parent.is_dir() else None
    if checkpoint is None:
        raise InputError(f"{folder} is no run with a checkpoint. Give a run's folder, module:rule or FILE.onnx.")
    if checkpoint.config.has_fallback and policy != ALONE_POLICY:
        raise InputError(f"{folder} has a fallback of its own. Name its policy without that, as {folder}:alone.")
    if not checkpoint.config.is_baseline and any(parse_limit(text).sums for text in checkpoint.spaces.limits):
        raise InputError(f"{folder} keeps totals over an episode, of which a fallback sees only a part. Give another.")
    if objects := set(checkpoint.config.python_objects) - {"env", "teacher", FALLBACK_OBJECT}:
        raise InputError(
            f"{folder} needs Python objects that it could not store ({', '.join(sorted(objects))}). "
            "Give the rule itself."
        )
    return checkpoint


def _checkpoint_of_outside(source: Any, spaces: Spaces, onnx: OnnxReading) -> Checkpoint:
    """What `baseline` would store."""
    name = source_name(source)
    onnx = onnx if is_onnx(name) else OnnxReading()
    open_outside(source, spaces, onnx=onnx)
    arrays, manifest = stored_form(source)
    objects = () if isinstance(source, str) else (POLICY_OBJECT,)
    config = Config(agent=Baseline(source=name), steps=1, onnx=onnx, python_objects=objects)
    return Checkpoint(Path(), config, spaces, 0, {}, manifest, held_policies=arrays)


def _traits_of(player: Player) -> tuple[bool, bool]:
    """Whether it keeps a state, and whether it reads the reward."""
    if isinstance(player, OutsidePlayer):
        return player.policy.stateful, player.policy.reads_reward
    return not is_memoryless(player), reads_reward(player)


@contextlib.contextmanager
def _blaming_fallback() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"Cannot use the fallback: {error}") from error
