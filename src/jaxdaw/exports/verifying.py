"""Runs an export beside its policy, and says whether they agree."""

import logging
import warnings
from collections import Counter
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float

from jaxdaw.core.compiling import light_jit
from jaxdaw.core.spaces import Spaces
from jaxdaw.core.steps import Percept
from jaxdaw.errors import EnvError, InputError, RunError, RunWarning, printable
from jaxdaw.exports.agreement import Agreement
from jaxdaw.exports.cases import Case, drawn, invalid, played, with_info
from jaxdaw.exports.legend import scores_combinations
from jaxdaw.exports.range_cases import RangeCases
from jaxdaw.exports.runners import Answer, run_c, run_onnx, run_python
from jaxdaw.exports.tree_cases import at_tests
from jaxdaw.networks.trees.features import columns_of
from jaxdaw.policies.masked_scores import masked_scores
from jaxdaw.policies.player import is_memoryless, replay
from jaxdaw.policies.protocol import Policy, forest_in, info_read, scores_given
from jaxdaw.policies.takeover import Takeover, overruled
from jaxdaw.policies.trained_range import TrainedRange
from jaxdaw.policies.validity import refuse_invalid
from jaxdaw.runs.contents import Contents
from jaxdaw.runs.stored import Run

_RUNNERS = {"c": ("The compiled C", run_c), "python": ("The Python", run_python), "onnx": ("The ONNX model", run_onnx)}
# As shares of the largest score, or of an action's range. A memory's rounding errors add up over an episode.
_NETWORK_TOLERANCE = 1e-3
_TREE_TOLERANCE = 1e-5
_MADE_UP_EPISODE_STEPS = 30
_EXAMPLES = 3
_SHOWN_NUMBERS = 12
_log = logging.getLogger("jaxdaw")


def verify_export(run: Run, seed: int, name: str, format: str, content: Any) -> None:
    policy = run.contents.weights(seed, name)
    steps = _played_steps(run.contents, policy)
    _log.info(compare(policy, run.contents.spaces, steps, format, content, run.contents.trained_range(seed, name)))


def compare(
    policy: Policy, spaces: Spaces, steps: list[Case], format: str, content: Any, trained: TrainedRange | None = None
) -> str:
    """Says what was compared, or raises `RunError` with examples. `steps` are those of played episodes."""
    subject, runner = _RUNNERS[format]
    forest = forest_in(policy, spaces)
    remembers = not is_memoryless(policy)
    random = drawn(spaces, steps)
    ranged = None if trained is None else RangeCases(trained, spaces)
    if ranged:
        random = ranged.inside(random)
    if remembers and not steps:
        random = [case._replace(first=index % _MADE_UP_EPISODE_STEPS == 0) for index, case in enumerate(random)]
    groups = {
        f"steps of {sum(case.first for case in steps)} episodes": steps,
        "random observations": random,
        "beside the tree's tests": at_tests(forest, random) if forest and not remembers else [],
        "invalid": invalid(spaces, random[0]),
    }
    if ranged:
        groups["in episodes that leave the range and return"] = ranged.excursions(steps or random)
        groups["beside the range's bounds"] = ranged.edges(random[0])
    cases = with_info([case for group in groups.values() for case in group], info_read(policy))
    if ranged:
        cases = ranged.with_rule(cases)
    expected = _answers(policy, spaces, cases, trained)
    found = runner(content, spaces, cases)
    if len(found) != len(cases):
        raise RunError(f"{subject} gave {len(found):,} answers to {len(cases):,} observations.")

    scores = [each.scores[np.isfinite(each.scores)] for each in expected if each.scores is not None]
    largest_score = max((np.abs(each).max(initial=0) for each in scores), default=1.0)
    tolerance = _TREE_TOLERANCE if forest else _NETWORK_TOLERANCE
    agreement = Agreement(
        spaces=spaces,
        scores_combinations=scores_combinations(policy),
        action_tolerance=tolerance,
        score_tolerance=tolerance * float(largest_score),
        computes_scores=forest is None or len(forest.trees) > 1,
    )
    verdicts = []
    have_parted = False
    for case, wanted, given in zip(cases, expected, found, strict=True):
        verdict = "skipped" if have_parted and not case.first else agreement.verdict(case, wanted, given)
        verdicts.append(verdict)
        # A memory reads the previous action, so after a tie the two are in different episodes.
        have_parted = remembers and verdict in ("tie", "skipped")

    wrong = [index for index, verdict in enumerate(verdicts) if verdict == "different"]
    if wrong:
        examples = [_example(spaces, cases[index], expected[index], found[index]) for index in wrong[:_EXAMPLES]]
        opening = (
            f"{subject} disagrees with the policy on {len(wrong):,} of {len(cases):,} observations, "
            "so nothing was written. For example:"
        )
        raise RunError("\n  ".join([opening, *examples]))
    report = _report(subject, groups, verdicts)
    return f"{report} It handed over on {sum(each.outside for each in expected):,}." if ranged else report


def _played_steps(contents: Contents, policy: Policy) -> list[Case]:
    if "env" in contents.config.python_objects and "env" not in contents.objects:
        message = (
            "This run's environment was a Python object, so no episode is played, and the export is verified on "
            "made-up observations alone. To play it, export jaxdaw.load(path, env=...)."
        )
        warnings.warn(message, RunWarning, stacklevel=4)
        return []
    if not contents.playing.has_env:
        return []
    env = contents.open_env()
    try:
        return played(env, policy, contents.match(env.spaces, env.name))
    except EnvError as error:
        raise EnvError(f"The environment {env.name} failed: {error}.") from error


def _answers(policy: Policy, spaces: Spaces, cases: list[Case], trained: TrainedRange | None) -> list[Answer]:
    """The policy's own answers. It has none to an invalid observation."""

    def ask(memory: Any, percept: Percept) -> tuple[Any, Answer]:
        ruled: Any = next(rule_actions)
        takeover = None if trained is None else Takeover(trained.is_outside(percept.observation, np), ruled[None])
        memory, action, scores = _act_with_scores(policy, memory, percept, takeover, spaces)
        outside = takeover is not None and bool(takeover.outside[0])
        return memory, Answer(np.asarray(action, float).ravel(), None if scores is None else np.ravel(scores), outside)

    percepts = [_percept_of(case, spaces) for case in cases]
    rule_actions = (case.fallback for case, percept in zip(cases, percepts, strict=True) if percept is not None)
    answers = replay(policy, (percept for percept in percepts if percept is not None), ask)
    return [Answer(None) if percept is None else next(answers) for percept in percepts]


def _percept_of(case: Case, spaces: Spaces) -> Percept | None:
    """A batch of one, or `None` if the observation is invalid."""
    observation = spaces.nest(case.parts(spaces))
    try:
        refuse_invalid(spaces, observation)
    except InputError:
        return None
    reward, info = jax.tree.map(np.float32, (case.reward, case.info))
    single = Percept._make((spaces.flatten(observation, np), case.allowed(spaces), reward, case.first, info))
    return jax.tree.map(lambda leaf: np.asarray(leaf)[None], single)


@light_jit(static_argnames="spaces")
def _act_with_scores(
    policy: Policy, memory: Any, percept: Percept, takeover: Takeover | None, spaces: Spaces
) -> tuple[Any, Array, Array | None]:
    next_memory, action = overruled(policy, spaces.action, takeover)(memory, percept, None)
    scores = scores_given(policy, memory, percept)
    if scores is not None:
        scores = masked_scores(policy, spaces.action, scores, percept.action_mask)
    return next_memory, spaces.action.from_agent(action), scores


def _report(subject: str, groups: dict[str, list[Case]], verdicts: Sequence[str]) -> str:
    counts = Counter(verdicts)
    kinds = ", ".join(f"{len(group):,} {words}" for words, group in groups.items() if group)
    report = f"{subject} agrees with the policy on {counts['same']:,} of {len(verdicts):,} observations: {kinds}."
    if counts["tie"]:
        report += f" On {counts['tie']:,}, rounding chose another action of the same score."
    if counts["skipped"]:
        report += f" {counts['skipped']:,} steps after those were not compared."
    return report


def _example(spaces: Spaces, case: Case, wanted: Answer, given: Answer) -> str:
    def in_words(answer: Answer) -> str:
        if answer.action is None:
            return "no action"
        if answer.outside:
            return f"{_numbers(answer.action)} (handed over)"
        if answer.scores is None or given.scores is None:
            return _numbers(answer.action)
        return f"{_numbers(answer.action)} (scores {_numbers(answer.scores)})"

    pairs = zip(columns_of(spaces)[:_SHOWN_NUMBERS], case.x, strict=False)
    seen = ", ".join(f"{column.name} = {value:.9g}" for column, value in pairs)
    if spaces.size > _SHOWN_NUMBERS:
        seen += ", ..."
    return printable(f"{case.origin} ({seen}): the policy gives {in_words(wanted)}, and the export {in_words(given)}.")


def _numbers(values: Float[np.ndarray, " size"]) -> str:
    text = " ".join(f"{value:.7g}" for value in values[:_SHOWN_NUMBERS])
    return f"{text} ..." if len(values) > _SHOWN_NUMBERS else text
