"""Settings of the memory models, and the table of them: ours, and those that other packages register."""

from importlib.metadata import entry_points
from typing import Any, ClassVar

from jaxdaw.errors import InputError
from jaxdaw.settings.fields import setting, settings_class

ENTRY_POINT_GROUP = "jaxdaw.memories"
CHUNK_STEPS = 32
SIZES = "the sizes under agent.memory"
STATE_HINTS = dict.fromkeys(("carry", "earlier", ".memory"), SIZES)
_HOME = "jaxdaw.networks.memory"
_TINY_CHUNKS = {"chunk_steps": None}


def _size(default: int, text: str) -> int:
    return setting(default, text, at_least=1, at_most=2**16)


def _layers(default: int) -> int:
    return setting(default, "Layers in the stack.", at_least=1, at_most=64)


def _longest() -> int:
    return setting(500, "Steps that the slowest head remembers for, before any learning.", at_least=2, at_most=2**24)


def _chunk() -> int | None:
    text = f"Steps that learning computes in one matrix product. Only the speed changes. Unset is up to {CHUNK_STEPS}."
    return setting(None, text, at_least=2, at_most=1024)


def _dropout() -> float | None:
    return setting(
        None, "The rate of dropout in the layers that read the state, while learning Q-values.", above=0, below=1
    )


@settings_class
class NoMemory:
    """Each action depends on the latest observation alone."""

    kind: ClassVar[str] = "none"
    implementation: ClassVar[str] = f"{_HOME}.none:Stateless"


@settings_class
class FFM:
    """Fast and Forgetful Memory, which keeps traces of its input that decay and oscillate."""

    kind: ClassVar[str] = "ffm"
    implementation: ClassVar[str] = f"{_HOME}.ffm:FFM"

    traces: int = _size(16, "Traces of the input, each of which decays at its own rate.")
    contexts: int = _size(4, "Periods with which each trace oscillates, which encode the time since an input.")
    outputs: int | None = setting(
        None, "Width of the output. Unset is the width of the input.", at_least=1, at_most=2**16
    )


@settings_class
class SFFM:
    """A simplified FFM, which adds an outer product to its state at each step."""

    kind: ClassVar[str] = "sffm"
    implementation: ClassVar[str] = f"{_HOME}.ffm:SFFM"

    traces: int = _size(8, "Traces of the input, each of which decays at its own rate.")
    contexts: int = _size(8, "Periods with which each trace oscillates, which encode the time since an input.")
    dropout: float | None = _dropout()


@settings_class
class NSFFM:
    """A stack of SFFMs."""

    kind: ClassVar[str] = "nsffm"
    implementation: ClassVar[str] = f"{_HOME}.ffm:NSFFM"

    traces: int = _size(8, "Traces of the input, each of which decays at its own rate.")
    contexts: int = _size(8, "Periods with which each trace oscillates, which encode the time since an input.")
    layers: int = _layers(2)
    dropout: float | None = _dropout()


@settings_class
class LinearAttention:
    """Attention as a running sum. It does not know the order of events."""

    kind: ClassVar[str] = "linear-attention"
    implementation: ClassVar[str] = f"{_HOME}.attention:LinearAttention"

    keys: int = _size(8, "Size of a key. The output has keys x values numbers.")
    values: int = _size(8, "Size of a value.")


@settings_class
class StackedLinearAttention:
    """A stack of linear attention."""

    kind: ClassVar[str] = "stacked-linear-attention"
    implementation: ClassVar[str] = f"{_HOME}.attention:StackedLinearAttention"

    keys: int = _size(8, "Size of a key. The output has keys x values numbers.")
    values: int = _size(8, "Size of a value.")
    layers: int = _layers(2)


@settings_class
class LRU:
    """A stack of linear recurrent units."""

    kind: ClassVar[str] = "lru"
    implementation: ClassVar[str] = f"{_HOME}.state_space:lru"

    size: int = _size(32, "Complex numbers in each layer's state.")
    layers: int = _layers(1)
    min_radius: float = setting(
        0.9,
        "The least initial radius of an eigenvalue: the share of a state that survives a step.",
        at_least=0,
        at_most=1,
    )
    max_radius: float = setting(1.0, "The greatest initial radius of an eigenvalue.", above=0, at_most=1)
    max_phase: float = setting(6.28, "The greatest initial phase of an eigenvalue, in radians a step.", above=0)

    def check(self) -> None:
        if self.min_radius > self.max_radius:
            raise InputError(f"min_radius is {self.min_radius}, but must be at most max_radius = {self.max_radius}.")


@settings_class
class S5:
    """A stack of S5 state-space layers."""

    kind: ClassVar[str] = "s5"
    implementation: ClassVar[str] = f"{_HOME}.state_space:s5"

    size: int = setting(64, "Real numbers in each layer's state.", at_least=2, at_most=4096)
    blocks: int = _size(1, "Blocks that the state is split into. Each starts from its own HiPPO matrix.")
    layers: int = _layers(1)
    clamp: bool = setting(True, "Clamp the eigenvalues, which keeps the recurrence stable as it learns.")

    def check(self) -> None:
        if self.size % (2 * self.blocks):
            raise InputError(f"S5's size is {self.size}, but must be a multiple of 2 x blocks = {2 * self.blocks}.")


@settings_class
class GRU:
    """A gated recurrent unit."""

    kind: ClassVar[str] = "gru"
    implementation: ClassVar[str] = f"{_HOME}.gated:gru"

    size: int = _size(64, "Width of the state and the output.")


@settings_class
class LSTM:
    """Long short-term memory."""

    kind: ClassVar[str] = "lstm"
    implementation: ClassVar[str] = f"{_HOME}.gated:lstm"

    size: int = _size(64, "Width of the cell and the output.")


@settings_class
class MinGRU:
    """A GRU whose gates see only the input, so that all steps can be computed in parallel."""

    kind: ClassVar[str] = "mingru"
    implementation: ClassVar[str] = f"{_HOME}.gated:MinGRU"

    size: int = _size(64, "Width of the state and the output.")


@settings_class
class Mamba2:
    """A stack of Mamba-2 layers: a matrix of keys and values whose decay depends on the input."""

    kind: ClassVar[str] = "mamba2"
    implementation: ClassVar[str] = f"{_HOME}.mamba2:mamba2"
    tiny: ClassVar[dict[str, Any]] = _TINY_CHUNKS

    heads: int = _size(4, "Heads, each with its own decay.")
    keys: int = _size(16, "Size of a key. A layer's state has heads x keys x values numbers.")
    values: int = _size(16, "Size of a head's value.")
    layers: int = _layers(2)
    longest_steps: int = _longest()
    chunk_steps: int | None = _chunk()


@settings_class
class GatedDeltaNet:
    """A stack of Gated DeltaNet layers, which overwrite the value that was stored under a key."""

    kind: ClassVar[str] = "gated-deltanet"
    implementation: ClassVar[str] = f"{_HOME}.deltanet:gated_deltanet"
    tiny: ClassVar[dict[str, Any]] = _TINY_CHUNKS

    heads: int = _size(4, "Heads, each with its own keys and decay.")
    keys: int = _size(16, "Size of a key. A layer's state has heads x keys x values numbers.")
    values: int = _size(16, "Size of a head's value.")
    layers: int = _layers(2)
    longest_steps: int = _longest()
    chunk_steps: int | None = _chunk()


@settings_class
class Attention:
    """A transformer over a window of the episode's latest steps."""

    kind: ClassVar[str] = "attention"
    implementation: ClassVar[str] = f"{_HOME}.window:attention"
    tiny: ClassVar[dict[str, Any]] = _TINY_CHUNKS | {"window_steps": 2}

    window_steps: int = setting(128, "Steps that a layer sees, the present one included.", at_least=2, at_most=2**16)
    heads: int = _size(2, "Attention heads in each layer.")
    size: int = _size(16, "Size of a head's keys and values. A layer caches 2 x heads x size numbers a step.")
    layers: int = _layers(2)
    chunk_steps: int | None = _chunk()


@settings_class
class Hybrid:
    """A GRU, which holds a value, then an LRU, which recalls by age, then a Mamba-2 layer, which counts."""

    kind: ClassVar[str] = "hybrid"
    implementation: ClassVar[str] = f"{_HOME}.hybrid:hybrid"
    tiny: ClassVar[dict[str, Any]] = _TINY_CHUNKS

    gru_size: int = _size(64, "Width of the GRU's state.")
    size: int = _size(128, "Complex numbers in the LRU's state.")
    heads: int = _size(4, "Heads of the Mamba-2 layer, each with its own decay.")
    keys: int = _size(16, "Size of a key. The Mamba-2 layer's state has heads x keys x values numbers.")
    values: int = _size(16, "Size of a head's value.")
    chunk_steps: int | None = _chunk()


_Chunked = Mamba2 | GatedDeltaNet | Attention | Hybrid
_BUILT_IN = (
    FFM,
    SFFM,
    NSFFM,
    LinearAttention,
    StackedLinearAttention,
    LRU,
    S5,
    GRU,
    LSTM,
    MinGRU,
    Mamba2,
    GatedDeltaNet,
    Attention,
    Hybrid,
)


def check_sequence(memory: Any, steps: int, name: str, *, from_blank: bool) -> None:
    """Refuses a memory that cannot learn from sequences of `steps` steps. `name` is the setting that decides those."""
    chunk = memory.chunk_steps if isinstance(memory, _Chunked) else None
    if chunk is not None and chunk > steps:
        raise InputError(f"memory.chunk_steps is {chunk}, but must be at most {name} = {steps}.")
    if isinstance(memory, Attention) and from_blank and memory.window_steps > steps:
        raise InputError(
            f"memory.window_steps is {memory.window_steps}, but must be at most {name} = {steps}, or the policy would "
            "look further back than it ever learned to. Lower the first, or raise the second."
        )


def working_floats(memory: Any) -> int:
    """Roughly how many floats learning keeps for each step, in the models where they can dwarf the other layers'."""
    if not isinstance(memory, _Chunked):
        return 0
    chunk = CHUNK_STEPS if memory.chunk_steps is None else memory.chunk_steps
    if isinstance(memory, Attention):
        per_head = (memory.window_steps + chunk) * (1 + memory.size / chunk) + 4 * memory.size
    else:
        per_head = memory.keys * memory.values / chunk + 2 * (chunk + memory.keys + memory.values)
    layers = 1 if isinstance(memory, Hybrid) else memory.layers
    return int(4 * layers * memory.heads * per_head)


def memory_kinds() -> dict[str, Any]:
    """Each kind's settings class, or the entry point that loads it, so that only a model in use is imported."""
    registered = {entry.name: entry for entry in entry_points(group=ENTRY_POINT_GROUP)}
    built_in = {model.kind: model for model in _BUILT_IN}
    return registered | built_in


def optional_memory_kinds() -> dict[str, Any]:
    return {NoMemory.kind: NoMemory} | memory_kinds()
