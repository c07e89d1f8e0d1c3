"""CMA-ES makes the updates that the package `cmaes` makes, and can fix some of its numbers."""

import cmaes
import numpy as np
import pytest

from jaxdaw.core.cma import CMA


def valley(points):
    return (np.cumsum(points - 1, axis=-1) ** 2 * np.geomspace(1, 100, points.shape[-1])).sum(axis=-1)


def descended(cma, generations):
    rng = np.random.default_rng(0)
    for _ in range(generations):
        points = cma.drawn(12, rng)
        cma = cma.updated(points[np.argsort(valley(points))])
    return cma


@pytest.mark.parametrize(("size", "population"), [(2, 7), (6, 32), (20, 12)])
def test_it_agrees_with_cmaes(size, population):
    ours = CMA.start(np.zeros(size), 0.05)
    oracle = cmaes.CMA(np.zeros(size), 0.05, population_size=population)
    rng = np.random.default_rng(0)
    for _ in range(15):
        points = ours.drawn(population, rng)
        oracle.tell(list(zip(points, valley(points), strict=True)))
        ours = ours.updated(points[np.argsort(valley(points))])
    np.testing.assert_allclose(ours.mean, oracle.mean, atol=1e-5)
    np.testing.assert_allclose(ours.step_size, oracle._sigma, rtol=1e-4)
    np.testing.assert_allclose(ours.covariance, oracle._C, atol=1e-4)


def test_it_finds_a_minimum_and_leaves_fixed_numbers_alone():
    cma = descended(CMA.start(np.array([0.0, 3, 0]), 0.5, free=np.array([True, False, True])), 80)
    # The first number then minimises (x - 1)^2 + 10 (x + 1)^2, and the last cancels the others.
    np.testing.assert_allclose(cma.mean, [-9 / 11, 3, 9 / 11], atol=1e-3)


def test_the_others_make_up_for_a_dropped_number():
    cma = CMA.start(np.array([2.0, 1, 5]), 1, np.array([[4.0, -2, 0], [-2, 3, 0], [0, 0, 1]])).without(0)
    assert cma.mean.tolist() == [0, 2, 5] and cma.covariance[1, 1] == 2
    assert not cma.drawn(5, np.random.default_rng(0))[:, 0].any()
