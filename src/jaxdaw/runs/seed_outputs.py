"""What an agent or an environment has to show of a seed beyond its scores: tables, numbers, text and pictures."""

import contextlib
import functools
import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from jaxdaw.agents.common.choosing import FINAL_EPISODES
from jaxdaw.agents.common.hooks import Measures
from jaxdaw.core.hooks import implements
from jaxdaw.core.keys import Stream
from jaxdaw.core.outputs import MAIN_POLICY, EvalContext, HasOutputs, Outputs, Tables
from jaxdaw.core.steps import Episodes, Percept
from jaxdaw.envs.compiled import CompiledEnv
from jaxdaw.policies.loaded import LoadedPolicy
from jaxdaw.policies.protocol import Policy
from jaxdaw.policies.stateful import as_perceived, with_state, without_state
from jaxdaw.runs.evaluation.episode import play_episode
from jaxdaw.runs.evaluation.evaluator import Evaluator
from jaxdaw.runs.evaluation.recording import Request, score
from jaxdaw.runs.execution.seed_pool import SeedPool
from jaxdaw.runs.logs.csv_log import Log, Row, in_order, read_log
from jaxdaw.runs.storage.files import write_atomically, write_picture
from jaxdaw.runs.teacher_lead import lead_figures
from jaxdaw.settings.agents import traits


class SeedOutputs:
    def __init__(
        self, folder: Path, pool: SeedPool, evaluations: Mapping[int, Sequence[Row]], evaluated: Mapping[int, set[int]]
    ) -> None:
        """`evaluations` are each seed's rows so far, and `evaluated` their steps. The caller keeps both up to date."""
        self.folder = folder
        self.pool = pool
        self.plan = pool.plan
        self.evaluations = evaluations
        self.evaluated = evaluated
        self.tables: dict[Path, Log] = {}

    def measure(self, seed: int) -> Tables:
        """Adds the agent's measurements to its tables, and returns the new rows."""
        agent = self.plan.agent
        if not implements(agent, Measures):
            return {}
        measured = agent.measurements(self._context(seed, final=False)) or {}
        step = self.plan.steps_at(self.pool.tick)
        for name, rows in measured.items():
            path = self._table_path(name, seed)
            if path not in self.tables:
                path.parent.mkdir(exist_ok=True)
                # Only a table that the agent names is cut back, since the user's own files may lie beside it.
                self.tables[path] = Log(path, ("step", *rows[0]), self._last_evaluated(seed))
            self.tables[path].append({"step": step, **row} for row in rows)
        return measured

    def gather(self, seed: int, *, final: bool) -> Outputs:
        """The outputs of the agent, and then those of a JAX environment."""
        owners = [self.plan.agent]
        if isinstance(self.plan.task.env, CompiledEnv):
            owners.append(self.plan.task.env.env)
        context = self._context(seed, final=final)
        outputs: Outputs = {}
        for owner in owners:
            if implements(owner, HasOutputs):
                outputs |= owner.outputs(context) or {}
        return outputs

    def against_teacher(self, seed: int) -> Outputs:
        """How the main policy stands beside its teacher, on new episodes, if it must match that."""
        config = self.plan.config
        env = self.plan.task.env
        if env is None or self.plan.teacher is None or config.debug or not traits(config.agent).matches_teacher:
            return {}
        # Its aim is then the worst margin, for which it may give up some of the mean return.
        if config.seeks_worst_margin:
            return {}
        pupil = score(env, [self.pool.final_policies(seed)[MAIN_POLICY]], self._teacher_request)
        return lead_figures(pupil, self._teacher_episodes)

    @property
    def _teacher_request(self) -> Request:
        return Request(FINAL_EPISODES, self.plan.config.eval_episode_steps, self.plan.config.seed)

    @functools.cached_property
    def _teacher_episodes(self) -> Episodes:
        assert self.plan.teacher is not None and self.plan.task.env is not None
        return self.plan.teacher.play(self.plan.task.env, self._teacher_request)

    def _context(self, seed: int, *, final: bool) -> EvalContext:
        config = self.plan.config
        task = self.plan.task
        spaces = self.plan.program.spaces
        policies = self.pool.final_policies(seed)

        def percepts(steps: int) -> list[Percept]:
            assert task.env is not None
            with contextlib.closing(play_episode(task.env, policies[MAIN_POLICY], seed)) as moments:
                wanted = itertools.islice(moments, min(steps, config.eval_episode_steps) + 1)
                return as_perceived(policies[MAIN_POLICY], [moment.percept for moment in wanted])

        def evaluate(policy: Policy, episodes: int) -> Episodes:
            assert task.env is not None
            with contextlib.closing(Evaluator(task.env, episodes, config.eval_episode_steps)) as evaluator:
                return evaluator(with_state(policy, spaces), seed, Stream.EVALUATION, self.pool.tick)

        return EvalContext(
            policies={name: without_state(policy) for name, policy in policies.items()},
            clock=self.plan.clock(self.pool.tick),
            episodes=config.eval_episodes,
            evaluations=self.evaluations[seed],  # pyright: ignore[reportArgumentType]
            spaces=spaces,
            percepts=percepts,
            table=lambda name: self._table(name, seed),
            score_actions=lambda seen: LoadedPolicy(policies[MAIN_POLICY], task.spaces).unmasked_scores(seen),
            final=final,
            evaluate=evaluate,
        )

    def _table(self, name: str, seed: int) -> list[Row]:
        rows = in_order(read_log(self._table_path(name, seed)))
        return [row for row in rows if (row["step"] or 0) <= self._last_evaluated(seed)]

    def _table_path(self, name: str, seed: int) -> Path:
        return self.folder / f"{name}-{seed}.csv"

    def _last_evaluated(self, seed: int) -> int:
        return max(self.evaluated[seed], default=-1)


def write_files(folder: Path, seed: int, outputs: Outputs) -> None:
    """Writes the outputs that are text or pictures. Numbers go in the summary."""
    for name, value in outputs.items():
        if not isinstance(value, np.ndarray | str):
            continue
        folder.mkdir(parents=True, exist_ok=True)
        stem = f"{Path(name).stem}-{seed}"
        if isinstance(value, str):
            write_atomically(folder / f"{stem}{Path(name).suffix or '.txt'}", value)
        else:
            write_picture(folder / f"{stem}.png", value)
