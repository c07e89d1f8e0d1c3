import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import close, quickly

from jaxdaw import Network
from jaxdaw.core.spaces import Box, Choices, Spaces
from jaxdaw.networks.convolutions import Convolution
from jaxdaw.networks.encoder import Encoder
from jaxdaw.networks.layers import MLP, Dense
from jaxdaw.networks.models import Feedforward
from jaxdaw.networks.values import ActionValues

KEY = jax.random.key(0)


def normal(*shape):
    return np.float32(np.random.default_rng(shape).normal(size=shape))


def random_dense(inputs, outputs):
    """NumPy draws the weights, since JAX would compile a program for each shape."""
    shapes = jax.eval_shape(lambda: Dense(inputs, outputs, "lecun", 1, KEY))
    return jax.tree.map(lambda leaf: jnp.asarray(normal(*leaf.shape) * inputs**-0.5), shapes)


def box(*shape, dtype="float32", high=1.0):
    return Box(shape, dtype, (0.0,), (high,))


@pytest.mark.parametrize(("kernel", "stride", "by_patches"), [(3, 1, False), (4, 2, False), (4, 2, True), (3, 2, True)])
def test_convolution_and_its_gradients_match_xla(kernel, stride, by_patches):
    images, dense = jnp.asarray(normal(2, 9, 12, 3)), random_dense(kernel**2 * 3, 5)

    def ours(dense, images):
        return jnp.sin(Convolution(dense, kernel, stride, by_patches)(images)).sum()

    def theirs(dense, images):
        weight, layout = dense.weight.reshape(kernel, kernel, 3, 5), ("NHWC", "HWIO", "NHWC")
        convolved = jax.lax.conv_general_dilated(images, weight, (stride, stride), "VALID", dimension_numbers=layout)
        return jnp.sin(convolved + dense.bias).sum()

    results = (jax.jit(jax.value_and_grad(function, (0, 1)))(dense, images) for function in (ours, theirs))
    jax.tree.map(lambda a, b: close(a, b, 1e-4), *results)
    pixels, layer = (
        (40 * jnp.abs(images)).astype(jnp.uint8),
        quickly(Convolution(dense, kernel, stride, by_patches).__call__),
    )
    close(layer(pixels, 0.01), layer(pixels / 100))


@pytest.mark.parametrize(("dtype", "by_patches", "edges"), [(np.uint8, True, True), (np.float32, False, False)])
def test_an_accelerator_gets_a_real_convolution_that_agrees_with_the_cpus_product(dtype, by_patches, edges):
    images = (40 * np.abs(normal(2, 9, 12, 3))).astype(dtype)
    layer = Convolution(random_dense(4**2 * 3, 5), 4, 2, by_patches, edges)

    def gradient_of(form):
        return jax.jit(jax.value_and_grad(lambda layer: jnp.sin(form(layer, images, 0.01)).sum()))

    traced = gradient_of(Convolution.__call__).trace(layer)
    for platform, count in (("cpu", 0), ("cuda", 2)):
        assert traced.lower(lowering_platforms=(platform,)).as_text().count("stablehlo.convolution") == count
    results = (gradient_of(form)(layer) for form in (Convolution.__call__, Convolution._as_convolution))
    jax.tree.map(lambda a, b: close(a, b, 1e-4), *results)


def test_the_maze_network_has_the_published_size():
    network = jax.eval_shape(lambda: MLP((2, 100, 100, 4), "relu", "lecun", 1, KEY))
    assert sum(leaf.size for leaf in jax.tree.leaves(network)) == 10_804


def test_choices_are_one_hot_from_their_start():
    spaces = (Choices((), "int64", (3,), (-1,)), Choices((2,), "int64", (2, 2), (10, 0)))
    features = Encoder(spaces, Network(), KEY)((jnp.array([-1, 1]), jnp.array([[11, 0], [10, 1]])))
    assert features.tolist() == [[1, 0, 0, 0, 1, 1, 0], [0, 0, 1, 1, 0, 0, 1]]


@pytest.mark.parametrize(
    ("shape", "size"), [((10, 10, 4), 1024), ((4, 10, 10), 1024), ((4, 84, 84), 3136), ((84, 84), 3136), ((10, 5), 50)]
)
def test_images_get_convolutions_in_either_layout(shape, size):
    features = jax.eval_shape(lambda: Encoder((box(*shape),), Network(), KEY)((jnp.zeros((1, *shape)),)))
    assert features.shape == (1, size)


def test_bytes_are_scaled_to_one():
    pixels = np.random.default_rng(0).integers(256, size=(2, 10, 10, 4), dtype=np.uint8)

    def both(settings):
        whole = Encoder((box(10, 10, 4, dtype="uint8", high=255.0),), settings, KEY)((jnp.asarray(pixels),))
        return whole, Encoder((box(10, 10, 4),), settings, KEY)((jnp.float32(pixels / 255),))

    for pair in quickly(lambda: [both(Network()), both(Network(convolutions=False))])():
        close(*pair)


def test_fourier_features_are_fixed_waves():
    encoder, points = Encoder((box(2),), Network(fourier_features=2000), KEY), jnp.array([[0.1, 0.2]])
    phases = points @ encoder.frequencies
    close(encoder((points,)), np.concatenate([points, np.sin(phases), np.cos(phases)], axis=1))
    close(encoder.frequencies.std(), 20, 0.05)
    assert not jax.grad(lambda encoder: encoder((points,)).sum())(encoder).frequencies.any()


def test_duelling_centres_the_advantages():
    assert ActionValues(lambda _: jnp.array([[10.0, 1, 2, 6]]), 1, True)(()).tolist() == [[8, 9, 13]]
    spread = ActionValues(lambda _: jnp.array([[10.0, 1, 3, 20, 0, 0]]), 2, True)
    assert spread.outputs(()).tolist() == [[[9, 11], [20, 20]]] and spread(()).tolist() == [[14.5, 15.5]]


@pytest.mark.parametrize(("inputs", "outputs"), [(3, 2), (8, 8), (40, 9), (256, 260)])
def test_each_form_of_a_dense_layers_gradient_equals_autodiff(inputs, outputs):
    layer, batch = random_dense(inputs, outputs), normal(5, inputs)
    ours = jax.grad(lambda layer, x: jnp.sin(layer(x)).sum(), (0, 1))
    theirs = jax.grad(lambda layer, x: jnp.sin(x @ layer.weight + layer.bias).sum(), (0, 1))
    jax.tree.map(close, *quickly(lambda *at: (ours(*at), theirs(*at)))(layer, batch))


def test_layer_norm_follows_every_hidden_layer():
    """Scaling a layer that is normalised changes nothing."""
    spaces, images = Spaces((box(10, 10, 2),), ((),), box(1)), (jax.random.uniform(KEY, (2, 10, 10, 2)),)
    network = quickly(lambda: Feedforward(spaces, 3, Network(hidden=(8, 8), layer_norm=True), KEY))()

    def hidden(each):
        return [x.weight for x in (*(layer.dense for layer in each.encoder.images[0].layers), *each.mlp.layers[:2])]

    scaled = eqx.tree_at(hidden, network, replace_fn=lambda weight: 3 * weight)
    close(*map(quickly(lambda each: each(images)), (scaled, network)), 2e-3)


def test_the_small_cnn_sees_a_ball_and_not_the_shade_behind_it():
    encoder = quickly(lambda: Encoder((box(42, 42, 2, dtype="uint8", high=255),), Network(cnn="small"), KEY))()
    images = np.zeros((3, 42, 42, 2), np.uint8)
    images[:2, 20, 30, 1] = 60
    images[1:] += np.uint8([87, 150])
    on_black, on_grey, empty = quickly(encoder.__call__)((images,))
    assert on_black.shape == (6 * 6 * 32,) and on_black.max() > 0.05
    close(on_grey, on_black, 1e-4)
    close(empty, 0, 1e-4)
