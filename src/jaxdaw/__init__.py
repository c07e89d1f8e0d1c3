"""Deep reinforcement learning in JAX. Names load on first use, so importing this does not import JAX."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jaxdaw.converters.converting import convert as convert
    from jaxdaw.core.scans import linear_scan as linear_scan
    from jaxdaw.envs.protocol import Environment as Environment
    from jaxdaw.envs.registry import check_env as check_env
    from jaxdaw.errors import EnvError as EnvError
    from jaxdaw.errors import InputError as InputError
    from jaxdaw.errors import Interrupted as Interrupted
    from jaxdaw.errors import RunError as RunError
    from jaxdaw.errors import RunWarning as RunWarning
    from jaxdaw.exports.exporting import export as export
    from jaxdaw.networks.memory.protocol import Memory as Memory
    from jaxdaw.runs.loop import Progress as Progress
    from jaxdaw.runs.stored import Run as Run
    from jaxdaw.runs.stored import load as load
    from jaxdaw.runs.trainer import Trainer as Trainer
    from jaxdaw.runs.training import resume as resume
    from jaxdaw.runs.training import train as train
    from jaxdaw.settings.distil import Distil as Distil
    from jaxdaw.settings.dqn import DQN as DQN
    from jaxdaw.settings.groups import Network as Network
    from jaxdaw.settings.groups import Optimiser as Optimiser
    from jaxdaw.settings.groups import Replay as Replay
    from jaxdaw.settings.groups import Rewards as Rewards
    from jaxdaw.settings.memory import FFM as FFM
    from jaxdaw.settings.memory import GRU as GRU
    from jaxdaw.settings.memory import LRU as LRU
    from jaxdaw.settings.memory import LSTM as LSTM
    from jaxdaw.settings.memory import NSFFM as NSFFM
    from jaxdaw.settings.memory import S5 as S5
    from jaxdaw.settings.memory import SFFM as SFFM
    from jaxdaw.settings.memory import LinearAttention as LinearAttention
    from jaxdaw.settings.memory import MinGRU as MinGRU
    from jaxdaw.settings.memory import StackedLinearAttention as StackedLinearAttention
    from jaxdaw.settings.ppo import PPO as PPO
    from jaxdaw.settings.r2d2 import R2D2 as R2D2
    from jaxdaw.settings.recurrent import Diagnostics as Diagnostics
    from jaxdaw.settings.recurrent import Inputs as Inputs
    from jaxdaw.settings.recurrent import QNetwork as QNetwork
    from jaxdaw.settings.recurrent_dqn import RecurrentDQN as RecurrentDQN
    from jaxdaw.settings.tandem import Fork as Fork
    from jaxdaw.settings.tandem import Learner as Learner
    from jaxdaw.settings.tandem import Tandem as Tandem
    from jaxdaw.settings.trees import Cart as Cart
    from jaxdaw.settings.trees import SoftTree as SoftTree
    from jaxdaw.settings.trees import Tree as Tree
    from jaxdaw.studies.reporting import report as report
    from jaxdaw.studies.statistics import Estimate as Estimate
    from jaxdaw.studies.statistics import interquartile_mean as interquartile_mean
    from jaxdaw.studies.statistics import performance_profile as performance_profile
    from jaxdaw.studies.statistics import probability_of_improvement as probability_of_improvement
    from jaxdaw.studies.sweeps.driver import SweepProgress as SweepProgress
    from jaxdaw.studies.sweeps.sweeping import Study as Study
    from jaxdaw.studies.sweeps.sweeping import sweep as sweep

_NAMES_BY_MODULE = {
    "converters.converting": ["convert"],
    "envs.protocol": ["Environment"],
    "envs.registry": ["check_env"],
    "errors": ["EnvError", "InputError", "Interrupted", "RunError", "RunWarning"],
    "exports.exporting": ["export"],
    "runs.loop": ["Progress"],
    "runs.stored": ["Run", "load"],
    "runs.trainer": ["Trainer"],
    "runs.training": ["resume", "train"],
    "settings.distil": ["Distil"],
    "settings.dqn": ["DQN"],
    "settings.groups": ["Network", "Optimiser", "Replay", "Rewards"],
    "settings.ppo": ["PPO"],
    "settings.memory": [
        "FFM",
        "SFFM",
        "NSFFM",
        "LinearAttention",
        "StackedLinearAttention",
        "LRU",
        "S5",
        "GRU",
        "LSTM",
        "MinGRU",
    ],
    "settings.r2d2": ["R2D2"],
    "settings.recurrent": ["Diagnostics", "Inputs", "QNetwork"],
    "settings.recurrent_dqn": ["RecurrentDQN"],
    "networks.memory.protocol": ["Memory"],
    "core.scans": ["linear_scan"],
    "settings.tandem": ["Fork", "Learner", "Tandem"],
    "settings.trees": ["Cart", "SoftTree", "Tree"],
    "studies.sweeps.driver": ["SweepProgress"],
    "studies.sweeps.sweeping": ["Study", "sweep"],
    "studies.reporting": ["report"],
    "studies.statistics": ["Estimate", "interquartile_mean", "performance_profile", "probability_of_improvement"],
}
_MODULES = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names}

__all__ = sorted(_MODULES)  # pyright: ignore[reportUnsupportedDunderAll]


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("jaxdaw")
    if name not in _MODULES:
        raise AttributeError(f"module 'jaxdaw' has no attribute {name!r}")
    return getattr(importlib.import_module(f"jaxdaw.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
