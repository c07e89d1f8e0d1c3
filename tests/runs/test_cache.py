"""The cache of compiled programs. Above all, it must never give the program of code that has since changed."""

import functools
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxdaw
from jaxdaw.core.cache import entries
from jaxdaw.core.cache.describing import Indescribable, describe, digest
from jaxdaw.core.compiling import quick_jit

STEP = "result = step('CartPole-v1')"
CARTPOLE = "from jaxdaw.envs.builtin import cartpole\n"
OWN_ENV = """
import jax
import numpy as np
from gymnasium.spaces import Box, Discrete
import helper

GLOBAL = 1.0
TABLE = np.load("table.npy")

def make(option=1.0):
    closed = 1.0

    class Env:
        observation_space = Box(-np.inf, np.inf, (4,))
        action_space = Discrete(2)

        def reset(self, key):
            return np.zeros(4, np.float32), np.zeros(4, np.float32)

        def step(self, key, state, action):
            looked_up = jax.numpy.asarray(TABLE)[2000 + action]
            return state, 0 * state + helper.factor() * GLOBAL * closed * option * looked_up * 1.0, 0.0, False

    return Env()
"""
TRAIN = """
import hashlib, json, pathlib, sys, jax, jaxdaw
events = []
jax.monitoring.register_event_duration_secs_listener(lambda event, _, **__: events.append(event))
agent = {"rollout_ticks": 8, "epochs": 1, "minibatches": 1}
jaxdaw.train("ppo/cartpole", steps=256, eval_episodes=2, agent=agent, out=sys.argv[1])
files = sorted(pathlib.Path(sys.argv[1]).rglob("*.safetensors"))
print(json.dumps([[hashlib.sha256(file.read_bytes()).hexdigest() for file in files], events]))
"""


def without_jax_cache(cache):
    return {name: value for name, value in os.environ.items() if "CACHE" not in name} | {"XDG_CACHE_HOME": str(cache)}


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    """Runs a snippet in a new process, in the test's folder."""
    environment = without_jax_cache(tmp_path_factory.mktemp("cache")) | {"PYTHONDONTWRITEBYTECODE": "1"}
    command = [sys.executable, "-m", "fresh_starts"]
    with subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as parent:

        def run(snippet):
            print(
                json.dumps(f"import os, sys; os.chdir({str(Path.cwd())!r})\n{snippet}"), file=parent.stdin, flush=True
            )
            return json.loads(parent.stdout.readline())

        yield run


@pytest.fixture
def folder(tmp_path):
    """An empty cache, beside JAX's own, which stays on."""
    before = jax.config.values["jax_compilation_cache_dir"]
    jax.jit(lambda: 0)()  # JAX settles its own folder at its first compilation.
    jax.config.update("jax_compilation_cache_dir", str(tmp_path))
    yield entries.cache_folder()
    jax.config.update("jax_compilation_cache_dir", before)


def edit(path, old, new):
    text = Path(path).read_text()
    assert old in text
    Path(path).write_text(text.replace(old, new))


def compiles(caplog, function, *arguments):
    """The result of a function that this process has not met, and whether XLA had to compile it."""
    caplog.clear()
    with jax.log_compiles():
        result = quick_jit()(lambda *given: function(*given))(*arguments)
    return result, "Finished XLA compilation of jit(<lambda>)" in caplog.text


@pytest.mark.versions
def test_a_second_run_traces_and_compiles_nothing_and_ends_the_same(tmp_path):
    def train(out):
        command = [sys.executable, "-c", TRAIN, out]
        return json.loads(subprocess.check_output(command, env=without_jax_cache(tmp_path / "cache")))

    (first, first_events), (second, second_events) = train("first"), train("second")
    assert first and first == second
    assert first_events and not second_events


def test_an_edit_to_anything_that_an_environment_reads_is_seen(start):
    Path("mine.py").write_text(OWN_ENV)
    Path("helper.py").write_text("def factor():\n    return 1.0\n")
    table = np.ones(4000, np.float32)
    np.save("table.npy", table)
    play = "result = step('mine:make')[0]"
    assert start(play)["result"] == 1
    again = start(play)
    assert again["result"] == 1 and "move" in again["traced"] and "jit(move)" not in again["compiled"]

    edits = [("mine.py", "up * 1.0"), ("helper.py", "return 1.0"), ("mine.py", "GLOBAL = 1.0"), ("mine.py", "ed = 1.0")]
    for count, (file, text) in enumerate(edits, 1):
        edit(file, text, text.replace("1.0", "2.0"))
        assert start(play)["result"] == 2**count, text
    table[2001] = 3
    np.save("table.npy", table)
    assert start(play)["result"] == 48
    assert start("result = step('mine:make', option=5.0)[0]")["result"] == 240


def test_a_patch_is_seen_and_is_not_left_for_the_next_process(start):
    plain = start(STEP)["result"]
    patches = [
        "cartpole.GRAVITY = 1.0",
        "cartpole.CartPole.step = lambda self, key, state, action: (state, state, 1.0, False)",
        "jax.numpy.sin = jax.numpy.tanh",
    ]
    for patch in patches:
        assert start(f"{CARTPOLE}{patch}\n{STEP}")["result"] != plain, patch
    # This one comes after the cache has read the module.
    later = start(f"{CARTPOLE}{STEP}\ncartpole.GRAVITY = 2.0\n{STEP}")
    assert later["result"] != plain
    assert start(STEP)["result"] == plain
    again = start(STEP)
    assert again["result"] == plain and "move" not in again["traced"]


def test_an_edit_to_jaxdaw_is_seen_even_if_the_file_keeps_its_size_and_time(start):
    shutil.copytree(Path(jaxdaw.__file__).parent, "copy/jaxdaw")
    play = f"sys.path.insert(0, os.path.abspath('copy'))\n{STEP}"
    plain = start(play)["result"]
    assert "move" not in start(play)["traced"]
    source = Path("copy/jaxdaw/envs/builtin/cartpole.py")
    before = source.stat()
    edit(source, "force + POLE_MASS", "force - POLE_MASS")
    os.utime(source, ns=(before.st_atime_ns, before.st_mtime_ns))
    shutil.rmtree(source.parent / "__pycache__", ignore_errors=True)
    assert start(play)["result"] != plain


def test_parts_are_told_apart_by_all_that_they_hold_and_a_users_code_is_refused():
    def described(part):
        return digest(describe(part))

    assert described(optax.adam(0.1)) == described(optax.adam(0.1)) != described(optax.adam(0.2))
    scaled = [functools.update_wrapper(functools.partial(jnp.multiply, size), jnp.multiply) for size in (1, 2)]
    assert described(scaled[0]) != described(scaled[1])
    made_by_equinox = type("Network", (eqx.Module,), {})
    for part in (optax.adam(lambda _: 0.1), jax.jit(edit), functools.wraps(jnp.sin)(lambda x: x), made_by_equinox):
        with pytest.raises(Indescribable):
            describe(part)


def test_every_module_that_a_trace_can_use_can_be_described(start):
    """One that could not would make every run that imports it trace again."""
    snippet = """
import pkgutil, jaxdaw
from jaxdaw.core.cache.describing import is_own
from jaxdaw.core.cache.modules import digests_of
result = digests_of(each.name for each in pkgutil.walk_packages(jaxdaw.__path__, "jaxdaw.") if is_own(each.name))
"""
    assert "jaxdaw.agents.distil" in start(snippet)["result"]


def test_programs_that_lower_to_the_same_text_are_told_apart(folder, caplog):
    one, two = np.float32(1), np.float32(2)
    assert compiles(caplog, lambda first, _: -first, one, two) == (-1, True)
    assert compiles(caplog, lambda first, _: -first, one, two) == (-1, False)
    assert compiles(caplog, lambda _, second: -second, one, two) == (-2, True)
    assert compiles(caplog, jnp.negative, 1.0)[0].weak_type
    assert not compiles(caplog, jnp.negative, one)[0].weak_type


def test_a_program_that_calls_python_calls_the_present_function(folder, caplog):
    def called(answer):
        return compiles(caplog, lambda: jax.pure_callback(lambda: np.float32(answer), np.float32(0)))[0]

    assert [called(1), called(2)] == [1, 2]


def test_a_stored_program_asks_the_host_that_runs_it(start):
    snippet = """
import numpy as np
from jaxdaw.core.compiling import quick_jit
from jaxdaw.core.cpus import inline_cpu
from jaxdaw.core.host_calls import answering, ask_host
def respond(question, answer):
    answer[0][...] = question[0] + {}
    return True
with answering(respond):
    _, (answer,) = quick_jit()(ask_host)(*jax.device_put(([np.int32(1)], [np.int32(0)]), inline_cpu()))
result = int(answer)
"""
    assert start(snippet.format(10))["result"] == 11
    assert start(snippet.format(20)) == {"result": 21, "traced": [], "compiled": []}


def test_a_damaged_misplaced_or_shared_entry_is_compiled_afresh(folder, caplog):
    def is_compiled():
        result, compiled = compiles(caplog, lambda x: jnp.sort(x * 3), np.float32([2, 1]))
        assert result.tolist() == [3, 6]
        return compiled

    assert is_compiled() and not is_compiled()
    entry = max(folder.iterdir(), key=os.path.getmtime)
    compiles(caplog, lambda x: jnp.sort(x * 5), np.float32([2, 1]))
    (other,) = set(folder.iterdir()) - {entry}
    harms = [lambda: os.truncate(entry, 500), lambda: other.replace(entry), lambda: entry.chmod(0o620)]
    for harm in harms:
        harm()
        assert is_compiled() and not is_compiled()
    folder.chmod(0o707)
    assert is_compiled()


def test_the_cache_may_be_off_or_have_no_place(folder, caplog, tmp_path):
    jax.config.update("jax_enable_compilation_cache", False)
    try:
        assert compiles(caplog, jnp.square, 3)[0] == 9 and not list(folder.iterdir())
    finally:
        jax.config.update("jax_enable_compilation_cache", True)
    (tmp_path / "file").touch()
    jax.config.update("jax_compilation_cache_dir", str(tmp_path / "file"))
    assert compiles(caplog, jnp.square, 4)[0] == 16


def test_the_entries_that_were_used_longest_ago_make_room(folder, monkeypatch):
    monkeypatch.setattr(entries, "_MOST_BYTES", 350_000)
    for age, name in enumerate("abc"):
        entries.write_entry(folder, name, bytes(100_000))
        os.utime(folder / name, (age, age))
    assert entries.read_entry(folder, "a") == bytes(100_000)
    entries.write_entry(folder, "d", bytes(100_000))
    entries.write_entry(folder, "huge", bytes(400_000))
    assert sorted(path.name for path in folder.iterdir()) == ["a", "c", "d"]
