"""Plays a user's rule in a JAX environment, from one compiled loop that calls the rule at each step.

The episodes are those of the other loops. They follow one another, since any rule may keep a state between calls.
"""

import array
from collections.abc import Callable, Generator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxdaw.core.compiling import light_jit
from jaxdaw.core.cpus import inline_cpu
from jaxdaw.core.host_calls import answering, ask_host
from jaxdaw.core.limits import told
from jaxdaw.core.spaces import RawAction, Spaces
from jaxdaw.core.steps import Percept, Step, all_finite
from jaxdaw.envs.compiled import CompiledEnv
from jaxdaw.policies.player import Player
from jaxdaw.runs.evaluation.jax_copies import require_finite, starts_of
from jaxdaw.runs.evaluation.keys import EvaluationKeys, move_key, play_key

Question = list[Any]
"""A step's observation, its mask if it has one, and its single numbers. Those share an array, as each costs time."""
_IS_OVER, _IS_BROKEN, _TERMINATED, _TRUNCATED, _REWARD, _INFO = range(6)
_NOT_FIRST = np.zeros(1, bool)


class RuleEpisode(NamedTuple):
    rewards: Float[np.ndarray, " steps"]
    info: Float[np.ndarray, "steps keys"]
    terminated: bool
    truncated: bool
    observations: list[list[np.ndarray]]
    """Each is a batch of one, and the final one is among them. There are none unless the episode is kept."""
    actions: list[Any]


class _Carry(NamedTuple):
    is_answered: Bool[Array, ""]
    action: Any
    episode: Int[Array, ""]
    states: Any
    question: Question


def play_rule(
    player: Player,
    env: CompiledEnv,
    on_episode: Callable[[RuleEpisode], None],
    *,
    schedule: EvaluationKeys,
    max_steps: int,
    kept: int,
) -> None:
    """The first `kept` episodes keep their observations and actions."""
    starts, percepts = starts_of(schedule, env)
    actions = _actions(player, percepts, env.spaces, on_episode, kept)
    action = next(actions)
    is_finished = False

    def action_after(question: Question) -> Any:
        nonlocal is_finished
        try:
            return actions.send(question)
        except StopIteration:
            is_finished = True

    def respond(question: Question, answer: list[np.ndarray]) -> bool:
        action = action_after(question)
        if not is_finished:
            answer[0][...] = action.values if isinstance(action, RawAction) else action
        return not is_finished

    start = (schedule, np.int32(max_steps), starts, np.int32(0), jax.tree.map(lambda leaf: leaf[:1], starts))
    *fixed, episode, states = jax.device_put(start, inline_cpu())
    play_on = _play_on.compiled(*fixed, episode, states, action, env=env)
    while not is_finished:
        with answering(respond):
            episode, states, question = jax.block_until_ready(play_on(*fixed, episode, states, action))
        if not is_finished:
            # The loop asked from another thread.
            action = action_after([np.asarray(part) for part in question])


def _actions(
    player: Player, starts: Percept, spaces: Spaces, on_episode: Callable[[RuleEpisode], None], kept: int
) -> Generator[Any, Question, None]:
    """Yields each action of each episode, and is sent the step that followed."""
    parts = len(starts.observation)
    leaves, structure = jax.tree.flatten(starts)
    for index in range(len(starts.first)):
        percept = structure.unflatten([leaf[index : index + 1] for leaf in leaves])
        require_finite(percept)
        memory = player.blank_memory(1)
        observations = [list(percept.observation)] if index < kept else []
        actions = []
        numbers = array.array("f")
        while True:
            memory, action = player(memory, percept, None)
            if isinstance(action, RawAction):
                action = RawAction(action.values.astype(np.float32))
            question = yield action
            own = question[-1].tolist()
            numbers.extend(own)
            if observations:
                observations.append([part.copy() for part in question[:parts]])
                actions.append(action)
            if own[_IS_OVER]:
                break
            mask = None if starts.action_mask is None else question[parts]
            percept = Percept._make((tuple(question[:parts]), mask, question[-1][_REWARD:_INFO], _NOT_FIRST, None))
            if starts.info is not None:
                percept = told(percept, question[-1][None, _INFO:], spaces, np)
            if own[_IS_BROKEN]:
                require_finite(percept)
        steps = np.frombuffer(numbers, np.float32).reshape(-1, len(own))
        ends = bool(own[_TERMINATED]), bool(own[_TRUNCATED])
        on_episode(RuleEpisode(steps[:, _REWARD], steps[:, _INFO:].astype(float), *ends, observations, actions))


@light_jit(static_argnames="env")
def _play_on(
    schedule: EvaluationKeys,
    max_steps: Array,
    starts: Any,
    episode: Array,
    states: Any,
    action: Any,
    *,
    env: CompiledEnv,
) -> tuple[Int[Array, ""], Any, Question]:
    """Takes `action`, and goes on from episode to episode until the host declines a question, which comes last."""
    key = play_key(schedule.key)
    action_leaves, action_structure = jax.tree.flatten(action)

    def move(episode: Array, states: Any, action: Any) -> tuple[Array, Any, Question]:
        keys = move_key(key, states.elapsed[0], episode)[None]
        # Fused with the work around it, a step would round otherwise than it does in the stepwise loop.
        states, step = jax.lax.optimization_barrier(jax.vmap(env.move)(keys, states, action))
        is_over = step.terminated | step.truncated | (states.elapsed >= max_steps)
        states = jax.lax.cond(is_over[0], lambda: _start_of(starts, episode + 1), lambda: states)
        return episode + is_over[0], states, _question(step, is_over)

    def play_step(carry: _Carry) -> _Carry:
        episode, states, question = move(carry.episode, carry.states, carry.action)
        is_answered, answer = ask_host(question, action_leaves)
        return _Carry(is_answered, action_structure.unflatten(answer), episode, states, question)

    _, _, question_like = jax.eval_shape(move, episode, states, action)
    start = _Carry(jnp.array(True), action, episode, states, [jnp.zeros_like(like) for like in question_like])
    end = jax.lax.while_loop(lambda carry: carry.is_answered, play_step, start)
    return end.episode, end.states, end.question


def _start_of(starts: Any, episode: Int[Array, ""]) -> Any:
    return jax.tree.map(lambda leaf: jax.lax.dynamic_slice_in_dim(leaf, episode, 1), starts)


def _question(step: Step, is_over: Bool[Array, "1"]) -> Question:
    percept = step.reached
    numbers = [is_over, ~all_finite(percept)[None], step.terminated, step.truncated, percept.reward]
    if step.info is not None:
        numbers.append(step.info[0])
    masks = [] if percept.action_mask is None else [percept.action_mask]
    return [*percept.observation, *masks, jnp.concatenate(numbers, dtype=jnp.float32)]
