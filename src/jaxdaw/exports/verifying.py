"""Runs an export beside its policy, and says whether they agree."""

import logging
import warnings
from collections import Counter
from dataclasses import dataclass
from typing import Any, Literal

import jax
import numpy as np
from jaxtyping import Array, Float

from jaxdaw.core.compiling import light_jit
from jaxdaw.core.hooks import implements
from jaxdaw.core.spaces import Box, Choices, Spaces
from jaxdaw.core.steps import Percept
from jaxdaw.errors import EnvError, InputError, RunError, RunWarning, printable
from jaxdaw.exports.cases import Case, at_tests, drawn, invalid, played
from jaxdaw.exports.legend import scores_combinations
from jaxdaw.exports.runners import Answer, run_c, run_onnx, run_python
from jaxdaw.networks.trees.features import columns_of
from jaxdaw.networks.trees.plain import Forest
from jaxdaw.policies.protocol import HasForest, Policy
from jaxdaw.policies.scoring import scores_given
from jaxdaw.policies.validity import refuse_invalid
from jaxdaw.runs.stored import Run, raw_policy

_RUNNERS = {"c": ("The compiled C", run_c), "python": ("The Python", run_python), "onnx": ("The ONNX model", run_onnx)}
# As shares of the largest score, or of an action's range. A memory's rounding errors add up over an episode.
_NETWORK_TOLERANCE, _TREE_TOLERANCE = 1e-3, 1e-5
_EXAMPLES, _SHOWN_NUMBERS = 3, 12
_log = logging.getLogger("jaxdaw")


def verify_export(run: Run, seed: int, name: str, format: str, content: Any) -> None:
    policy, spaces = raw_policy(run, seed, name)
    if "env" in run.config.python_objects and "env" not in run._objects:
        message = (
            "This run's environment was a Python object, so no episode is played, and the export is verified on "
            "made-up observations alone. To play it, export jaxdaw.load(path, env=...)."
        )
        warnings.warn(message, RunWarning, stacklevel=3)
        steps = []
    elif not run._playing.has_env:
        steps = []
    else:
        env = run._env(None)
        try:
            steps = played(env, policy, spaces)
        except EnvError as error:
            raise EnvError(f"The environment {env.name} failed: {error}.") from error
    _log.info(compare(policy, spaces, steps, format, content))


def forest_in(policy: Policy, spaces: Spaces) -> Forest | None:
    return policy.forest(spaces) if implements(policy, HasForest) else None


def compare(policy: Policy, spaces: Spaces, steps: list[Case], format: str, content: Any) -> str:
    """Says what was compared, or raises `RunError` with examples. `steps` are those of played episodes."""
    (subject, runner), random = _RUNNERS[format], drawn(spaces, steps)
    forest, remembers = forest_in(policy, spaces), policy.blank_memory(1) is not None
    if remembers and not steps:
        random = [case._replace(first=index % 30 == 0) for index, case in enumerate(random)]
    groups = {
        f"steps of {sum(case.first for case in steps)} episodes": steps,
        "random observations": random,
        "beside the tree's tests": at_tests(forest, random) if forest else [],
        "invalid": invalid(spaces, random[0]),
    }
    cases = [case for group in groups.values() for case in group]
    expected, found = _answers(policy, spaces, cases), runner(content, spaces, cases)
    if len(found) != len(cases):
        raise RunError(f"{subject} gave {len(found):,} answers to {len(cases):,} observations.")

    largest = max((np.abs(each.scores).max() for each in expected if each.scores is not None), default=1.0)
    share = _TREE_TOLERANCE if forest else _NETWORK_TOLERANCE
    judge = _Judge(
        spaces, scores_combinations(policy), share, share * float(largest), rounds=not forest or len(forest.trees) > 1
    )
    verdicts, parted = [], False
    for case, wanted, given in zip(cases, expected, found, strict=True):
        # A memory reads the previous action, so after a tie the two are in different episodes.
        verdicts.append("skipped" if parted and not case.first else judge(case, wanted, given))
        parted = remembers and verdicts[-1] in ("tie", "skipped")

    counts = Counter(verdicts)
    if counts["different"]:
        wrong = [index for index, verdict in enumerate(verdicts) if verdict == "different"][:_EXAMPLES]
        examples = "".join(f"\n  {_example(spaces, cases[i], expected[i], found[i])}" for i in wrong)
        raise RunError(
            f"{subject} disagrees with the policy on {counts['different']:,} of {len(cases):,} observations, "
            f"so nothing was written. For example:{examples}"
        )
    kinds = ", ".join(f"{len(group):,} {words}" for words, group in groups.items() if group)
    report = f"{subject} agrees with the policy on {counts['same']:,} of {len(cases):,} observations: {kinds}."
    if counts["tie"]:
        report += f" On {counts['tie']:,}, rounding chose another action of the same score."
    return report + f" {counts['skipped']:,} steps after those were not compared." * bool(counts["skipped"])


@light_jit(static_argnames="spaces")
def _step(policy: Policy, memory: Any, percept: Percept, spaces: Spaces) -> tuple[Any, Array, Array | None]:
    following, action = policy(memory, percept, None)
    return following, spaces.action.from_agent(action), scores_given(policy, memory, percept)


def _answers(policy: Policy, spaces: Spaces, cases: list[Case]) -> list[Answer]:
    answers, blank = [], policy.blank_memory(1)
    memory = blank
    for case in cases:
        raw = spaces.nest(case.parts(spaces))  # pyright: ignore[reportArgumentType]
        try:
            refuse_invalid(spaces, raw)
        except InputError:
            answers.append(Answer(None))
            continue
        one = Percept._make((spaces.flatten(raw, np), case.allowed(spaces), np.float32(case.reward), case.first))
        percept = jax.tree.map(lambda leaf: np.asarray(leaf)[None], one)
        memory, action, scores = _step(policy, blank if case.first else memory, percept, spaces)
        answers.append(Answer(np.asarray(action, float).ravel(), None if scores is None else np.ravel(scores)))
    return answers


@dataclass(frozen=True)
class _Judge:
    spaces: Spaces
    combinations: bool
    share: float
    tolerance: float
    """In the units of scores."""
    rounds: bool
    """Whether scores are computed. A single tree only looks them up, so it has no excuse for another choice."""

    def __call__(self, case: Case, wanted: Answer, given: Answer) -> Literal["same", "tie", "different"]:
        if wanted.action is None or given.action is None:
            return "same" if wanted.action is given.action else "different"
        if wanted.action.shape != given.action.shape:
            return "different"
        margin, space = self.tolerance, self.spaces.action
        if wanted.scores is not None and given.scores is not None:
            error = np.abs(wanted.scores - given.scores).max()
            if not error <= self.tolerance:
                return "different"
            margin = 2 * error
        if isinstance(space, Box) and np.dtype(space.dtype).kind == "f":
            centre, half_width = space.scaling()[:2]
            slack = self.share * np.maximum(half_width, np.abs(wanted.action - centre)) + 1e-6 * np.abs(wanted.action)
            return "same" if (np.abs(wanted.action - given.action) <= slack).all() else "different"
        if (wanted.action == given.action).all():
            return "same"
        if not self.rounds or wanted.scores is None:
            return "different"
        return "tie" if self._ties(case, wanted.scores, wanted.action, given.action, margin) else "different"

    def _ties(self, case: Case, scores: np.ndarray, wanted: np.ndarray, given: np.ndarray, margin: float) -> bool:
        space = self.spaces.action
        if isinstance(space, Box):
            centre, half_width, low, high = space.scaling()
            unrounded = np.clip(centre + half_width * scores, low, high)
            return bool((np.abs(unrounded - given) <= 0.5 + margin * half_width).all())
        assert isinstance(space, Choices)
        ours, theirs = (action.astype(np.int64) - space.starts for action in (wanted, given))
        firsts, allowed = np.cumsum([0, *space.sizes[:-1]]), case.allowed(self.spaces)
        if ((theirs < 0) | (theirs >= space.sizes)).any():
            return False
        if allowed is not None and (allowed[firsts + ours] & ~allowed[firsts + theirs]).any():
            return False
        if self.combinations:
            table = scores.reshape(space.sizes)
            return bool(table[tuple(ours)] - table[tuple(theirs)] <= margin)
        return len(scores) == sum(space.sizes) and bool(
            (scores[firsts + ours] - scores[firsts + theirs] <= margin).all()
        )


def _example(spaces: Spaces, case: Case, wanted: Answer, given: Answer) -> str:
    def words(answer: Answer) -> str:
        if answer.action is None:
            return "no action"
        scored = answer.scores is not None and given.scores is not None
        return _numbers(answer.action) + (f" (scores {_numbers(np.asarray(answer.scores))})" if scored else "")

    pairs = zip(columns_of(spaces)[:_SHOWN_NUMBERS], case.x, strict=False)
    seen = ", ".join(f"{column.name} = {value:.9g}" for column, value in pairs) + ", ..." * (
        spaces.size > _SHOWN_NUMBERS
    )
    return printable(f"{case.origin} ({seen}): the policy gives {words(wanted)}, and the export {words(given)}.")


def _numbers(values: Float[np.ndarray, " size"]) -> str:
    return " ".join(f"{value:.7g}" for value in values[:_SHOWN_NUMBERS]) + " ..." * (len(values) > _SHOWN_NUMBERS)
