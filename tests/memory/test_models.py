import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import close, quickly
from numpy_memory import by_formula

import jaxdaw
from jaxdaw.core.scans import in_parallel, in_sequence, linear_scan
from jaxdaw.networks.memory.checking import at_once, check_built, stepwise
from jaxdaw.networks.memory.deltanet import recall
from jaxdaw.networks.memory.protocol import build_memory
from jaxdaw.networks.memory.state_space import hippo
from jaxdaw.settings.memory import memory_kinds

KEY, WIDTH = jax.random.key(0), 6
SMALL = {"traces": 3, "contexts": 2, "keys": 3, "values": 2, "size": 8, "layers": 2, "blocks": 2}
# Starts then fall inside chunks and at their edges, the last chunk is not full, and an episode outlasts the window.
SMALL |= {"heads": 2, "chunk_steps": 5, "window_steps": 7, "gru_size": 4}
INPUTS = np.float32(np.random.default_rng(0).normal(size=(12, 4, WIDTH)))
# They have the shapes that `check_built` uses, and so share its programs.
FIRST = np.array([[t in (0, 5, 6), t in (0, 9), t == 0, True] for t in range(12)])


@pytest.mark.parametrize("kind", memory_kinds())
def test_every_way_of_running_a_model_agrees_and_nothing_crosses_a_start(kind):
    group = memory_kinds()[kind]
    settings = group(**{name: value for name, value in SMALL.items() if hasattr(group(), name)})
    fresh = quickly(lambda: (model := build_memory(None, settings, WIDTH, KEY)[0], model.blank(4)))()
    rng = np.random.default_rng(1)
    # Noise moves gains and biases off their neutral values, and the start is not blank, so a reset must clear it.
    model, start = jax.tree.map(lambda x: np.float32(x + 0.1 * rng.normal(size=x.shape)), jax.device_get(fresh))
    check_built(model, WIDTH, steps=12)

    def run(*arguments):
        return jax.device_get(at_once(*arguments))

    last, outputs = run(model, start, INPUTS, FIRST)
    for lane in range(2):
        close(outputs[:, lane], by_formula(kind, model, INPUTS[:, lane], FIRST[:, lane]), 2e-4)
    jax.tree.map(lambda a, b: close(a, b, 1e-4), stepwise(model, start, INPUTS, FIRST), (last, outputs))

    # A chunk's product gives another episode's step the weight zero, which cannot hide a NaN.
    poison = 1e6 * INPUTS[::-1] if hasattr(settings, "chunk_steps") else np.nan
    spoilt = np.where(np.arange(12)[:, None, None] < 5, poison, INPUTS).astype(np.float32)
    assert (run(model, start, spoilt, FIRST)[1][5:, 0] == outputs[5:, 0]).all()

    weights = rng.normal(size=outputs[6:, 0].shape)
    gradient = quickly(jax.grad(lambda *a: (a[0](a[1], a[2], FIRST, None)[1][6:, 0] * weights).sum(), (0, 1, 2)))
    to_model, to_start, to_inputs = jax.device_get(gradient(model, start, INPUTS))
    assert not np.any(to_inputs[:6]) and not np.any(to_inputs[:, 1]) and np.all(to_inputs[6:, 0])
    assert not any(map(np.any, jax.tree.leaves(to_start)))

    def shifted(by):
        moved, inputs = jax.tree.map(lambda x, d: x + by * d, (model, INPUTS), direction)
        return (by_formula(kind, moved, inputs[:, 0], FIRST[:, 0])[6:] * weights).sum()

    direction = jax.tree.map(lambda x: rng.normal(size=x.shape), (model, INPUTS))
    slope = sum(jax.tree.leaves(jax.tree.map(lambda g, d: np.vdot(g, d), (to_model, to_inputs), direction)))
    close(slope, (shifted(1e-6) - shifted(-1e-6)) / 2e-6, 2e-3)


def test_the_delta_rule_keeps_only_the_latest_value_of_a_key_that_comes_again_and_again():
    keys, values = np.ones((64, 1, 1, 1), np.float32), np.arange(64, dtype=np.float32).reshape(64, 1, 1, 1)
    gates, first = (np.ones((64, 1, 1), np.float32), np.zeros((64, 1, 1), np.float32)), np.zeros((64, 1), bool)
    state, recalled = quickly(lambda: recall(jnp.ones((1, 1, 1, 1)), keys, keys, values, *gates, first, 64))()
    close(recalled, values)
    close(state, 63)


@pytest.mark.parametrize(("reverse", "decay_shape"), [(False, (1, 1, 3)), (True, (11, 2, 3)), (False, (11, 2, 3))])
def test_both_forms_of_the_scan_and_its_backward_rule_agree_with_autodiff(reverse, decay_shape):
    rng = np.random.default_rng(0)
    shapes, resets = (decay_shape, (11, 2, 3), (2, 3)), rng.random((11, 2)) < 0.2
    resets[0] = resets[-1] = True, False
    arguments = [np.complex64(0.6 * (rng.normal(size=s) + 1j * rng.normal(size=s))) for s in shapes]

    def results(scan):
        return quickly(jax.value_and_grad(lambda a: jnp.sin(scan(*a)).real.sum()))(arguments)

    ours = results(lambda a, u, h: linear_scan(decay=a, inputs=u, resets=resets, start=h, reverse=reverse))
    for form in (in_sequence, in_parallel):
        theirs = results(lambda a, u, h, form=form: form(a, u, resets[..., None], h, reverse))
        jax.tree.map(lambda a, b: close(a, b, 1e-4), ours, theirs)
    assert np.abs(ours[1][2]).max() > 0.01


def test_the_scan_is_a_loop_on_a_cpu_and_not_on_a_gpu():
    scan = jax.jit(lambda u: linear_scan(decay=0.5, inputs=u, resets=u > 2, start=jnp.float32(4)))
    inputs = jnp.array([1.0, 1, 3, 1])
    assert scan(inputs).tolist() == [3, 2.5, 3, 2.5]
    loops = ["while" in scan.trace(inputs).lower(lowering_platforms=(p,)).as_text() for p in ("cpu", "cuda")]
    assert loops == [True, False]


def test_first_weights_follow_the_papers():
    frequencies, basis = hippo(4)
    skew = np.array([[np.sign(k - j) * ((j + 0.5) * (k + 0.5)) ** 0.5 for k in range(4)] for j in range(4)])
    close(skew @ basis, basis * 1j * frequencies)
    assert (frequencies < 0).all()
    settings = jaxdaw.LRU(size=2000, min_radius=0.4, max_radius=0.9)
    ring = quickly(lambda: build_memory(None, settings, 2, KEY)[0])().layers[0].dynamics
    radius = np.abs(ring.decay())
    close([radius.min(), radius.max(), (radius**2).mean()], [0.4, 0.9, (0.16 + 0.81) / 2], 0.01)
    close(np.exp(2 * ring.log_gain) + radius**2, 1)


@pytest.mark.parametrize("kind", ["ffm", "lru", "s5", "lstm"])
def test_the_program_does_not_grow_with_lengths_or_counts(kind):
    def size(scale):
        agent = {"memory": kind, "batch_steps": 60 * scale, "minibatches": 2 * scale, "n_step": 3 * scale}
        trainer = jaxdaw.Trainer("recurrent-dqn", env="popgym/RepeatFirstEasy", agent=agent)
        return jax.jit(trainer.train).lower(jax.eval_shape(trainer.init, 0)).as_text().count("\n")

    assert size(16) < 1.02 * size(1)
