import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import close, quickly
from oracles import distrax

from jaxdaw.core.distributions import Categorical, Gaussian
from jaxdaw.core.keys import Stream, host_seeds, permutations, stream_key

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")
KEY = jax.random.key(0, impl="philox4x32")


def test_masked_components_match_distrax():
    mask = jnp.array([True, True, True, False, True])

    @quickly
    def both(logits):
        ours = Categorical.over((2, 3), logits, mask)
        first, second = distrax.Categorical(logits[:, :2]), distrax.Categorical(logits[:, 2::2])
        action = ours.sample(KEY)
        return (
            (ours.log_prob(action), first.log_prob(action[:, 0]) + second.log_prob(action[:, 1] // 2)),
            (ours.entropy(), first.entropy() + second.entropy()),
            (ours.mode(), jnp.stack([first.mode(), 2 * second.mode()], axis=1)),
            jax.grad(lambda logits: Categorical.over((2, 3), logits, mask).entropy().sum())(logits),
        )

    log_probs, entropies, modes, gradient = jax.device_get(both(np.random.default_rng(0).normal(size=(20, 5))))
    close(*log_probs)
    close(*entropies)
    np.testing.assert_array_equal(*modes)
    assert np.isfinite(gradient).all() and not gradient[:, 3].any()


def test_components_are_sampled_independently_at_their_probabilities():
    logits = np.tile(np.log([0.2, 0.8, 0.6, 0.4]), (20_000, 1))
    actions = np.asarray(quickly(lambda logits: Categorical.over((2, 2), logits).sample(KEY))(logits))
    close(np.bincount(actions @ [2, 1]) / 20_000, [0.12, 0.08, 0.48, 0.32], 0.01)


def test_gaussian_matches_distrax():
    @quickly
    def both(mean, log_std):
        ours, theirs = Gaussian(mean, log_std), distrax.MultivariateNormalDiag(mean, jnp.exp(log_std))
        action = ours.sample(KEY)
        return action, (ours.log_prob(action), theirs.log_prob(action)), (ours.entropy(), theirs.entropy())

    mean, log_std = np.tile([1.0, -2.0], (20_000, 1)), np.array([-1.0, 0.5])
    action, log_probs, entropies = jax.device_get(both(mean, log_std))
    close(*log_probs)
    close(*entropies)
    close([action.mean(0), action.std(0)], [mean[0], np.exp(log_std)], 0.02)


def test_permutations_are_whole_and_uniform():
    lengths = (1, 8, 20_000)
    drawn, many = quickly(lambda key: ([permutations(key, 2, n) for n in lengths], permutations(key, 30_000, 3)))(KEY)
    for length, orders in zip(lengths, drawn, strict=True):
        assert (np.sort(orders) == np.arange(length)).all()
    _, counts = np.unique(many, axis=0, return_counts=True)
    close(counts / 30_000, [1 / 6] * 6, 0.01)


def test_neighbouring_seeds_and_streams_share_nothing():
    pairs = [(seed, stream) for seed in (0, 1, 2**32 - 1) for stream in Stream]
    host = [value for seed, stream in pairs for tick in (0, 1) for value in host_seeds(seed, stream, tick, 16)]
    keys = np.concatenate([jax.random.key_data(jax.random.split(stream_key(*pair), 16)) for pair in pairs])
    assert len(set(host)) == len(host)
    assert len(np.unique(keys, axis=0)) == len(keys)
