"""Each memory model as its paper writes it: one episode, one step at a time, in float64."""

from types import SimpleNamespace

import jax
import numpy as np


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def leaky(x):
    return np.where(x > 0, x, 0.01 * x)


def affine(dense, x):
    return x @ dense.weight + dense.bias


def normed(x, norm=None):
    x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
    return x * norm.gain + norm.bias if norm else x


def traces(model, written):
    """The closed form: a sum over the past, each term faded and turned by its age."""
    rate = -np.abs(model.traces.fading) + 1j * model.traces.turning[:, None]
    sums = [sum(np.exp((t - s) * rate) * written[s] for s in range(t + 1)).ravel() for t in range(len(written))]
    return np.hstack([np.real(sums), np.imag(sums)])


def ffm(model, xs):
    value, gate = np.split(affine(model.write, xs), 2, axis=1)
    skip, mix = np.split(affine(model.bypass, xs), 2, axis=1)
    return normed(affine(model.read, traces(model, value * sigmoid(gate))) * sigmoid(mix)) + skip * (1 - sigmoid(mix))


def sffm(model, xs):
    ys = traces(model, [np.outer(*np.split(x @ model.write, [len(model.traces.fading)])[::-1]) for x in xs])
    for block in model.read:
        ys = leaky(normed(affine(block.dense, ys), block.norm))
    return ys


def nsffm(model, xs):
    for layer in model.layers:
        ys = sffm(layer, xs)
        xs = xs + ys
    return ys


def attention(model, xs):
    """The quadratic form, whose weights for each query sum to 1."""
    raw = xs @ model.keys_and_queries
    keys, queries = np.split(np.where(raw > 0, raw + 1, np.exp(raw)), 2, axis=1)
    weights = np.tril(queries @ keys.T)
    ys = weights / weights.sum(1, keepdims=True) @ affine(model.values, xs)
    ys = affine(model.read[2], leaky(affine(model.read[1], leaky(affine(model.read[0], ys)))))
    return normed(ys + affine(model.skip, xs), model.norm)


def stacked_attention(model, xs):
    xs = affine(model.projection, xs)
    for layer in model.layers:
        ys = attention(layer, xs)
        xs = normed(xs + ys)
    return ys


def state_space(model, xs):
    for layer in model.layers:
        own, half = layer.dynamics, len(layer.read) // 2
        b, c = layer.write[:, :half] + 1j * layer.write[:, half:], layer.read[:half] - 1j * layer.read[half:]
        if hasattr(own, "log_gain"):
            decay, b = np.exp(-np.exp(own.log_fading) + 1j * np.exp(own.log_turning)), b * np.exp(own.log_gain)
        else:
            eigenvalues = np.minimum(own.real, -1e-4) + 1j * own.imaginary
            decay = np.exp(eigenvalues * np.exp(own.log_step))
            b, c = b * (decay - 1) / eigenvalues, 2 * c
        h, ss = 0, []
        for u in normed(xs, layer.norm):
            h = decay * h + u @ b
            ss.append((h @ c).real + layer.through * u)
        s = np.array(ss)
        value, gate = np.split(
            affine(layer.gate, s / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (s + 0.044715 * s**3)))), 2, 1
        )
        xs = xs + value * sigmoid(gate)
    return xs


def gru(model, xs):
    hs = [np.zeros(len(model.from_output))]
    for x in xs:
        (xn, xr, xz), (hn, hr, hz) = np.split(affine(model.from_input, x), 3), np.split(hs[-1] @ model.from_output, 3)
        hs.append(sigmoid(xz + hz) * hs[-1] + (1 - sigmoid(xz + hz)) * np.tanh(xn + sigmoid(xr + hr) * hn))
    return hs[1:]


def lstm(model, xs):
    c, hs = 0, [np.zeros(len(model.from_output))]
    for x in xs:
        g, i, f, o = np.split(affine(model.from_input, x) + hs[-1] @ model.from_output, 4)
        c = sigmoid(f + 1) * c + sigmoid(i) * np.tanh(g)
        hs.append(sigmoid(o) * np.tanh(c))
    return hs[1:]


def mingru(model, xs):
    hs = [0]
    for u, z in (np.split(affine(model.gates, x), 2) for x in xs):
        hs.append((1 - sigmoid(z)) * hs[-1] + sigmoid(z) * np.where(u >= 0, u + 0.5, sigmoid(u)))
    return hs[1:]


def silu(x):
    return x * sigmoid(x)


def unit(x):
    return x / np.sqrt((x**2).sum(-1, keepdims=True) + 1e-6)


def convolved(layer, xs):
    columns = zip(affine(layer.write, xs).T, layer.convolution.taps.T, strict=True)
    return silu(np.array([np.convolve(column, taps)[: len(xs)] for column, taps in columns]).T)


def feed_forward(block, xs):
    value, gate = np.split(affine(block.widen, normed(xs, block.norm)), 2, axis=1)
    return xs + affine(block.narrow, value * silu(gate))


def mamba2(model, xs):
    for layer in model.layers:
        us, heads, inner = normed(xs, layer.norm), len(layer.through), len(layer.gate.bias)
        mixed, state, ys = convolved(layer, us), 0, []
        for row, delta in zip(mixed, np.log2(1 + np.exp(affine(layer.clock, us))), strict=True):
            (c, b), x = np.split(row[:-inner], 2), row[-inner:].reshape(heads, -1)
            decay = np.exp(-delta * np.exp(layer.forgetting.log_rate))
            state = decay[:, None, None] * state + np.einsum("h,hv,k->hvk", delta, x, b)
            ys.append((state @ c + layer.through[:, None] * x).ravel())
        xs = xs + affine(layer.read, unit(ys * silu(affine(layer.gate, us))) * inner**0.5)
    return xs


def gated_deltanet(model, xs):
    for layer in model.layers:
        us, rates = normed(xs, layer.norm), np.exp(layer.forgetting.log_rate)
        (clock, beta), size = np.split(affine(layer.clock_and_rate, us), 2, axis=1), len(layer.gate.bias) // len(rates)
        alpha, beta, ys = np.exp(-np.log2(1 + np.exp(clock)) * rates), sigmoid(beta), []
        for head, mixed in enumerate(np.split(convolved(layer, us), len(rates), axis=1)):
            queries, keys = map(unit, np.split(mixed[:, :-size], 2, axis=1))
            state, own = np.zeros((size, keys.shape[1])), []
            for q, k, v, a, b in zip(queries, keys, mixed[:, -size:], alpha[:, head], beta[:, head], strict=True):
                state = a * state @ (np.eye(len(k)) - b * np.outer(k, k)) + b * np.outer(v, k)
                own.append(unit(state @ q) * size**0.5)
            ys.append(own)
        xs = feed_forward(layer.feed_forward, xs + affine(layer.read, np.hstack(ys) * silu(affine(layer.gate, us))))
    return xs


def windowed_attention(model, xs):
    for layer in model.layers:
        heads, ys = np.split(affine(layer.write, normed(xs, layer.norm)), len(layer.places), axis=1), []
        for own, places in zip(heads, layer.places, strict=True):
            queries, keys, values = np.split(own, 3, axis=1)
            for t, query in enumerate(queries):
                ages = np.arange(min(t + 1, len(places)))
                weights = np.exp((keys[t - ages] + places[-1 - ages]) @ query / len(query) ** 0.5)
                ys.append(weights @ values[t - ages] / weights.sum())
        ys = np.hstack(np.split(np.array(ys), len(heads)))
        xs = feed_forward(layer.feed_forward, xs + affine(layer.read, ys))
    return xs


def hybrid(model, xs):
    first, second, third = model.layers
    xs = xs + affine(first.read, np.array(gru(first.gru, normed(xs, first.norm))))
    return mamba2(SimpleNamespace(layers=[third]), state_space(SimpleNamespace(layers=[second]), xs))


FORMULAS = {
    "ffm": ffm,
    "sffm": sffm,
    "nsffm": nsffm,
    "linear-attention": attention,
    "stacked-linear-attention": stacked_attention,
    "lru": state_space,
    "s5": state_space,
    "gru": gru,
    "lstm": lstm,
    "mingru": mingru,
    "mamba2": mamba2,
    "gated-deltanet": gated_deltanet,
    "attention": windowed_attention,
    "hybrid": hybrid,
}


def by_formula(kind, model, inputs, first):
    model, starts = jax.tree.map(lambda x: np.asarray(x, float), model), np.flatnonzero(first)[1:]
    return np.concatenate([FORMULAS[kind](model, episode) for episode in np.split(np.asarray(inputs, float), starts)])
