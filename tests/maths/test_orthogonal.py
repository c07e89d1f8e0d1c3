import re

import jax
import numpy as np

from jaxdaw.networks.layers import Dense


def test_many_seeds_draw_their_own_weights_without_a_batched_qr_which_can_deadlock():
    def draw(key):
        return Dense(6, 6, "orthogonal", 1.0, key).weight

    keys, many = jax.random.split(jax.random.key(0), 5), jax.jit(jax.vmap(draw))
    assert re.findall(r"geqrf.*: \(tensor<(\w+)>", many.lower(keys).as_text()) == ["6x6xf32"]
    for weight, key in zip(many(keys), keys, strict=True):
        np.testing.assert_allclose(weight, jax.nn.initializers.orthogonal()(key, (6, 6)), atol=1e-5)
