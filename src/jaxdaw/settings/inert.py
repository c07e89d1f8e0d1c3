"""Finds the settings of a config that have no effect. Each class of settings speaks for its own fields."""

from collections.abc import Iterator

from jaxdaw.settings.choices import values_of
from jaxdaw.settings.config import Config
from jaxdaw.settings.effects import Inert, Situation, TaskFacts, inert, inert_inside
from jaxdaw.settings.shared import FITTED_ONCE
from jaxdaw.settings.yaml_files import is_yaml

_FOR_TABLES = ("columns", "data_actions", "data_ends")
_FOR_DATASETS = (*_FOR_TABLES, "held_out_share", "estimate_updates")
_FOR_PLAYING = (
    "eval_steps",
    "eval_episodes",
    "eval_episode_steps",
    "eval_least_steps",
    "eval_greedy",
    "keep_best",
    "env_options",
    "env_workers",
    "env_info",
    "outputs_at_evaluations",
)


def inert_settings(config: Config, task: TaskFacts) -> dict[str, str]:
    """The reason why each inert setting has no effect, by its dotted name."""
    situation = Situation(
        task=task,
        parts=frozenset(config.python_objects),
        has_dataset=config.data is not None,
        has_teacher=config.teacher is not None or "teacher" in config.python_objects,
        eval_greedy=config.eval_greedy,
        fine_tunes=config.init_from is not None,
    )
    found = [*inert_inside(config, "agent", situation), *_inert_in_run(config, situation)]
    reasons = {}
    for name in values_of(config):
        for each in found:
            if name == each.name or name.startswith(f"{each.name}."):
                reasons[name] = each.reason
                break
    return reasons


def _inert_in_run(config: Config, situation: Situation) -> Iterator[Inert]:
    """The inert fields of `Config` itself. An agent that does not say otherwise is taken to need them all."""
    agent = config.agent
    task = situation.task
    if not situation.has_dataset:
        yield from inert(*_FOR_DATASETS, because="there is no log. Set data")
    if not (situation.has_teacher or config.has_fallback):
        yield Inert("onnx", "there is no ONNX model. Set teacher")
    if not config.track:
        yield Inert("sum_limit", "nothing is tracked. Set track")
    if not config.rebalances:
        yield Inert("rebalance_steps", "it needs against, several scenarios and an agent that learns by playing them")
    if config.has_env:
        yield Inert("data_actions", "the environment says what the actions are")
    if not config.held_out_share:
        yield Inert("estimate_updates", "no episode is held out")
    if situation.has_dataset:
        if not config.has_env:
            yield from inert(*_FOR_PLAYING, because="with a log and no env, nothing is played")
        yield Inert("checkpoint_replay", "a run with a log has no replay")
        if is_yaml(str(config.data)):
            yield from inert(*_FOR_TABLES, because="a plant's description says how its log is read")
            yield Inert("held_out_share", "a fifth of a plant's log is held out for the verdict")
        if getattr(agent, "fits_dataset_once", False):
            yield from inert("steps", "schedule_steps", "log_steps", "eval_steps", because=FITTED_ONCE)
    if not config.wandb:
        yield from inert("wandb_project", "wandb_name", "wandb_group", "wandb_tags", because="wandb is off")
    if config.env_workers and not task.on_host:
        yield Inert("env_workers", "a JAX environment is stepped inside the compiled program")
    if not task.masks:
        yield Inert("action_masks", "the environment has no action masks")
    if not getattr(agent, "has_replay", True):
        yield Inert("checkpoint_replay", f"{agent.name} has no replay")
    agent_draws = not hasattr(agent, "draws_outputs") or agent.draws_outputs(situation)
    if not agent_draws and not task.draws_outputs:
        yield Inert("outputs_at_evaluations", "neither this agent nor the environment has pictures to write")
