"""Any policy as C: its files, its interface, what it says that it needs, and the code that the translator makes."""

import dataclasses
import re
import shutil
import subprocess
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from exported import STRICT, c_answers
from helpers import ROOT, close, quickly

import jaxdaw
from jaxdaw.core.spaces import Box, Choices, RawAction, Spaces
from jaxdaw.core.steps import Percept
from jaxdaw.exports.c.files import as_c_files
from jaxdaw.exports.cases import Case
from jaxdaw.exports.verifying import compare

STORED = ROOT / "tests/promises/stored_runs/format-1"
ROWS = np.float32(3 * np.random.default_rng(0).normal(size=(12, 24)))
SHUFFLED = np.random.default_rng(1).permutation(24)
KERNEL = np.float32(np.random.default_rng(2).normal(size=(4, 1, 2, 2)))


@pytest.fixture(autouse=True)
def few_cases(monkeypatch):
    monkeypatch.setattr("jaxdaw.exports.cases._EPISODES", 2)
    monkeypatch.setattr("jaxdaw.exports.cases._MOST_DRAWN", 20)


@pytest.fixture(params=["loops", "no loops"])
def form(request, monkeypatch):
    monkeypatch.setattr("jaxdaw.exports.c.translation._MOST_TRIED", -1 if request.param == "loops" else 10**6)
    monkeypatch.setattr("jaxdaw.exports.c.translation._MOST_UNROLLED", 10**6)


@jax.tree_util.register_static
class Applying:
    """`function` takes a memory and an observation, and gives the next memory and the action."""

    def __init__(self, function, blank=None):
        self.function = function
        self.blank = blank

    def blank_memory(self, batch):
        return self.blank

    def __call__(self, memory, percept, key):
        memory, action = self.function(memory, percept.observation[0][0])
        return memory, RawAction(action[None])


def spaces_of(size, actions, **fields):
    unbounded = ("float32", (-np.inf,), (np.inf,))
    return Spaces((Box((size,), *unbounded),), ((),), Box((actions,), *unbounded), **fields)


def joined(arrays):
    return jnp.concatenate([jnp.ravel(array).astype(jnp.float32) for array in arrays])


def assert_plays_alike(policy):
    """Two episodes."""
    step = quickly(lambda memory, x: policy(memory, Percept((x[None],), None, np.zeros(1), np.zeros(1, bool)), None))
    cases = [Case("", x, None, first=place % 6 == 0) for place, x in enumerate(ROWS)]
    memory = None
    expected = []
    for case in cases:
        memory, action = step(policy.blank if case.first else memory, case.x)
        expected.append(action.values[0])
    close([answer.action for answer in c_answers(policy, spaces_of(24, len(expected[0])), cases)], expected, 1e-4)


def output_of(*sources):
    subprocess.run(["cc", *STRICT, *sources, "-o", "program", "-lm"], check=True)
    return subprocess.run(["./program"], check=True, capture_output=True, text=True).stdout.split()


def stated(words, text):
    return int(re.search(rf"([\d,]+) {words}", text)[1].replace(",", ""))


def test_operations_keep_jaxs_meaning(form):
    def many(_, x):
        grid = x.reshape(4, 6)
        whole = x.astype(jnp.int32)
        byte = (40 * x).astype(jnp.uint8)
        spoilt = jnp.log(x[:4])
        maps = jax.lax.conv_general_dilated(
            x.reshape(1, 2, 3, 4), KERNEL, (1, 2), ((1, 0), (0, 2)), rhs_dilation=(2, 1), feature_group_count=2
        )
        arrays = [
            x[SHUFFLED] - grid.T.ravel() * x.reshape(3, 8).T.ravel(),
            x[SHUFFLED].reshape(4, 6) @ jnp.tanh(grid.T),
            jnp.concatenate([x[:2], 2 * x[5:8], np.float32([1, 2]), -x[:1], x[9:11] ** 3]).max(),
            jax.lax.pad(grid, 7.0, ((1, -1, 0), (-2, 1, 0))).argmin(axis=0),
            jax.lax.cumsum(grid, axis=1, reverse=True),
            jax.lax.dynamic_slice(grid, (whole[0], whole[1]), (2, 2)),
            jnp.tile(x[:2], 3) - (x[:6] - x[6:12]) / (x[12:18] / x[18:]),
            x[:3] - -2 * x[3:6] + -jnp.negative(x[:3]) - (0 - x[6:9]),
            [whole[:6] // whole[6:12], whole[:6] % whole[6:12], whole[:6] & ~whole[6:12], jnp.abs(whole[:6])],
            [byte + byte, byte // 3, (x > 0) ^ (x > 1), ~(x == x[0]), (1e9 * x).astype(jnp.int32)],
            [jnp.isnan(jnp.maximum(spoilt, 0)), jnp.isnan(spoilt.min()), spoilt.argmax(), spoilt.astype(jnp.int32)],
            [jnp.round(2 * x), jnp.sign(x), x % 1.5, jax.nn.softmax(x), jnp.arange(4, 7)[jnp.int32(x > 0)]],
            maps,
        ]
        return None, joined(jax.tree.leaves(arrays))

    assert_plays_alike(Applying(many))


def test_a_memory_is_read_before_it_is_written_and_keeps_only_what_matters(form):
    def step(memory, x):
        following = {
            "line": jnp.concatenate([x[:1], memory["line"][:-1]]),
            "left": memory["right"] + x[:2],
            "right": memory["left"] / 2,
            "mixed": memory["mixed"] @ KERNEL[0, 0] / 2 + x[2:4],
            "turn": memory["turn"] * jax.lax.complex(jnp.cos(x[4]), jnp.sin(x[4])),
            "count": memory["count"] + 1,
            "idle": memory["idle"] + x[5],
        }
        shown = [memory["line"], memory["left"], memory["mixed"], memory["turn"].imag, memory["count"] % 3]
        return following, joined(shown)

    blank = {name: np.float32([1, 2]) for name in ("left", "right", "mixed", "idle")}
    blank |= {"line": np.zeros(4, np.float32), "turn": np.complex64([1 + 2j]), "count": np.int32([2**24])}
    policy = Applying(step, blank)
    assert_plays_alike(policy)
    header = as_c_files(policy, spaces_of(24, 10), "").header
    assert "float m_right[2];" in header and "int m_count[1];" in header and "idle" not in header


def test_a_small_sparse_law_is_plain_arithmetic_under_safe_names():
    names = ("level */ #error ??/", "Level\n#error", "int")
    law = Applying(lambda _, x: (None, (x @ np.float32([2, 0, -0.5]) + 3)[None]))
    files = as_c_files(law, spaces_of(3, 1, feature_names=names, action_names=("/* \\",)), "a */ b", "9 lives!")
    assert re.search(r"action\[0\] = .*2.0f \* x_level_error_0.* \+ 3.0f;", files.definitions)
    assert "0.5f * x_int_2" in files.definitions and "x[1]" not in files.definitions
    assert "int policy_9_lives_step(" in files.header and "at most 4 operations" in files.header
    Path("law.c").write_text(files.single_file())
    subprocess.run(["cc", *STRICT, "-c", "law.c"], check=True)
    fast = subprocess.run(["cc", "-ffast-math", "-c", "law.c"], capture_output=True, text=True)
    assert fast.returncode and "needs infinity and NaN" in fast.stderr


def test_the_stated_needs_are_the_compilers():
    first, second = (np.float32(np.random.default_rng(0).normal(size=shape)) for shape in [(24, 100), (100, 100)])

    def deep(_, x):
        hidden = jnp.tanh(x @ first)
        for _ in range(5):
            hidden = jnp.tanh(hidden @ second)
        return None, hidden[:2] + hidden.sum()

    text = as_c_files(Applying(deep), spaces_of(24, 2), "").single_file()
    assert re.findall("#include (.*)", text) == ["<math.h>"]
    assert stated("multiply-adds", text) == 24 * 100 + 5 * 100 * 100 and stated("calls of tanhf", text) == 600
    Path("net.c").write_text(text)
    Path("main.c").write_text(
        '#include <stdio.h>\n#include "net.c"\nint main(void) { printf("%d", (int)sizeof(policy_state)); return 0; }\n'
    )
    # Two layers' worth of buffer serves all six.
    assert int(*output_of("main.c")) == stated("bytes of state", text) == 2 * 4 * 100 + 4
    subprocess.run(["cc", "-std=c99", "-Os", "-fstack-usage", "-c", "net.c"], check=True)
    sizes = subprocess.run(["size", "-A", "net.o"], check=True, capture_output=True, text=True).stdout
    sections = {name: int(size) for name, size in re.findall(r"^\.(\w+) +(\d+)", sizes, re.M)}
    assert stated("bytes of constants", text) == first.nbytes + second.nbytes
    assert sections["rodata"] == pytest.approx(first.nbytes + second.nbytes, abs=32)
    assert sections["data"] == sections["bss"] == 0
    assert stated("of code", text) == pytest.approx(sections["text"], rel=0.5)
    assert max(map(int, re.findall(r"\t(\d+)\t", Path("net.su").read_text()))) <= stated("of stack", text)


@pytest.mark.parametrize(
    ("function", "said"),
    [
        (jnp.cumprod, "JAX's `cumprod`"),
        (lambda x: jnp.float32(jnp.tanh(x.astype(jnp.bfloat16))), "bfloat16, which C lacks"),
        (lambda x: jnp.float32(x.astype(jnp.int32) ** 3), "`Pow` on int32"),
    ],
)
def test_what_c_lacks_is_refused_by_name(function, said):
    with pytest.raises(jaxdaw.InputError, match=said):
        as_c_files(Applying(lambda _, x: (None, function(x))), spaces_of(3, 3), "")


def test_choices_that_a_float_cannot_tell_apart_are_refused():
    spaces = dataclasses.replace(spaces_of(1, 1), observation=(Choices((1,), "int64", (3,), (2**30,)),))
    with pytest.raises(jaxdaw.InputError, match="cannot tell from their neighbours"):
        as_c_files(Applying(lambda _, x: (None, jnp.float32(x))), spaces, "")


def test_a_state_that_is_not_kept_is_found_out():
    policy = Applying(lambda total, x: (total + x[:1], total), np.zeros(1, np.float32))
    files = as_c_files(policy, spaces_of(2, 1), "")
    assert "on 21 of 21" in compare(policy, spaces_of(2, 1), [], "c", files)
    forgetful = dataclasses.replace(files, definitions=files.definitions.replace("started = 1", "started = 0"))
    with pytest.raises(jaxdaw.RunError, match="disagrees"):
        compare(policy, spaces_of(2, 1), [], "c", forgetful)


def test_a_users_program_links_a_memory_a_network_and_a_tree(command):
    runs = {name: jaxdaw.load(shutil.copytree(STORED / name, name)) for name in ("r2d2", "dqn", "distil")}
    status, printed, said = command("export", "r2d2", "--out", "my-memory.c", "--verify")
    assert (status, printed) == (0, "my-memory.c\n")
    assert re.search(r"C agrees .* steps of 2 episodes.*Wrote my-memory.h too.*Flash: .* RAM: ", " ".join(said.split()))
    assert jaxdaw.export(runs["dqn"], out="net.h") == Path("net.h").read_text()
    jaxdaw.export(runs["distil"], out="tree.c")
    assert re.search(r"A step takes at most \d+ tests?\.", Path("tree.h").read_text())
    Path("main.c").write_text("""#include <math.h>
#include <stdio.h>
#include <string.h>
#include "my-memory.h"
#include "net.h"
#include "tree.h"
int main(void) {
    static my_memory_state state, before;
    static net_state net;
    float x[] = {0.1f, -0.2f, 0.3f, 0.4f}, bad[] = {NAN, 0, 0, 0}, scores[MY_MEMORY_SCORE_SIZE];
    int action;
    for (int step = 0; step < 3; step++) my_memory_step(&state, x, 1, &action, step < 2 ? NULL : scores);
    printf("%d %d ", action, scores[1] > scores[0]);
    memcpy(&before, &state, sizeof state);
    printf("%d ", my_memory_step(&state, bad, 1, &action, NULL));
    printf("%d ", my_memory_step(&state, x, INFINITY, &action, NULL));
    printf("%d %d ", action == MY_MEMORY_NO_ACTION, memcmp(&before, &state, sizeof state));
    printf("%d ", net_step(&net, x, &action, NULL));
    printf("%d %d", action, act(x));
    return 0;
}
""")
    x = np.float32([0.1, -0.2, 0.3, 0.4])
    memory, network, tree = (run.policy() for run in runs.values())
    *_, third = (memory(x[: runs["r2d2"].contents.spaces.size], 1) for _ in range(3))
    found = list(map(int, output_of("main.c", "my-memory.c", "net.c", "tree.c")))
    assert found == [third, third, -1, -1, 1, 0, 0, network(x), tree(x)]


def test_a_file_that_was_not_named_is_replaced_only_if_it_began_as_an_export():
    run = jaxdaw.load(STORED / "dqn")
    Path("board.h").write_text("mine")
    with pytest.raises(jaxdaw.InputError, match=r"board\.h exists"):
        jaxdaw.export(run, out="board.c", overwrite=True)
    assert not Path("board.c").exists()
    jaxdaw.export(STORED / "distil", out="board.c", overwrite=True)
    assert Path("board.h").read_text() == "mine"

    header = jaxdaw.export(run, out="net.h")
    Path("net.h").write_text(header + "/* edited */")
    with pytest.raises(jaxdaw.InputError, match="--overwrite"):
        jaxdaw.export(run, out="net.c")
    jaxdaw.export(run, out="net.c", overwrite=True)
    assert Path("net.h").read_text() == header
    with pytest.raises(jaxdaw.InputError, match="cannot include"):
        jaxdaw.export(run, out='a"b.c')


def test_a_mask_must_be_given():
    class Choosing(Applying):
        def __call__(self, memory, percept, key):
            return None, jnp.where(percept.action_mask, percept.observation[0], -jnp.inf).argmax(axis=1)[:, None]

    spaces = dataclasses.replace(spaces_of(3, 1), action=Choices((), "int64", (3,), (5,)), masked=True)
    Path("main.c").write_text(
        as_c_files(Choosing(None), spaces, "").single_file()
        + """#include <stdio.h>
int main(void) {
    policy_state state = {0};
    const float x[] = {3, 2, 1};
    const unsigned char mask[POLICY_MASK_SIZE] = {0, 2, 255};
    int masked, unmasked;
    policy_step(&state, x, mask, &masked);
    policy_step(&state, x, NULL, &unmasked);
    printf("%d %d", masked, unmasked);
    return 0;
}
"""
    )
    assert output_of("main.c") == ["6", str(-(2**31))]
