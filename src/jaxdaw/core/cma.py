"""CMA-ES with negative weights, on the host, after Hansen's tutorial (https://arxiv.org/abs/1604.00772).

Its whole state is a few arrays, so that a checkpoint can hold it, and its caller brings the randomness. Unlike the
tutorial's, it can fix some of its numbers, and search on among the rest.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

# The state is kept in float32, which cannot tell a smaller variance beside the largest from zero.
_LEAST_VARIANCE_SHARE = 1e-7
_STEP_SIZES = (1e-9, 1e6)


class _Rates(NamedTuple):
    """The tutorial's default parameters, under its own names."""

    weights: Float[np.ndarray, " population"]
    mu_eff: float
    c_sigma: float
    d_sigma: float
    c_c: float
    c_1: float
    c_mu: float

    @staticmethod
    def of(n: int, population: int) -> "_Rates":
        raw = np.log((population + 1) / 2) - np.log(np.arange(1, population + 1))
        better, worse = raw[: population // 2], raw[population // 2 :]
        mu_eff = better.sum() ** 2 / (better**2).sum()
        mu_eff_worse = worse.sum() ** 2 / (worse**2).sum()
        c_1 = 2 / ((n + 1.3) ** 2 + mu_eff)
        c_mu = min(1 - c_1 - 1e-8, 2 * (mu_eff - 2 + 1 / mu_eff) / ((n + 2) ** 2 + mu_eff))
        worse_total = min(1 + c_1 / c_mu, 1 + 2 * mu_eff_worse / (mu_eff + 2), (1 - c_1 - c_mu) / (n * c_mu))
        weights = np.concatenate([better / better.sum(), -worse_total * worse / worse.sum()])
        c_sigma = (mu_eff + 2) / (n + mu_eff + 5)
        d_sigma = 1 + 2 * max(0, np.sqrt((mu_eff - 1) / (n + 1)) - 1) + c_sigma
        c_c = (4 + mu_eff / n) / (n + 4 + 2 * mu_eff / n)
        return _Rates(weights, mu_eff, c_sigma, d_sigma, c_c, c_1, c_mu)


class CMA(NamedTuple):
    mean: Float[np.ndarray, " size"]
    step_size: Float[np.ndarray, ""]
    covariance: Float[np.ndarray, "size size"]
    free: Bool[np.ndarray, " size"]
    """The other numbers stay at their mean."""
    paths: Float[np.ndarray, "2 size"]
    """The evolution paths of the step size and of the covariance."""
    generations: Int[np.ndarray, ""]

    @staticmethod
    def start(
        mean: Float[np.ndarray, " size"],
        step_size: float,
        covariance: Float[np.ndarray, "size size"] | None = None,
        free: Bool[np.ndarray, " size"] | None = None,
    ) -> "CMA":
        size = len(mean)
        covariance = np.eye(size) if covariance is None else covariance
        free = np.ones(size, bool) if free is None else free
        return CMA(mean, np.array(step_size, float), covariance, free, np.zeros((2, size)), np.array(0))

    def drawn(self, population: int, rng: np.random.Generator) -> Float[np.ndarray, "population size"]:
        deviations, axes = self._axes()
        points = np.tile(np.asarray(self.mean, float), (population, 1))
        points[:, self.free] += self.step_size * (rng.normal(size=(population, len(axes))) * deviations) @ axes.T
        return points

    def updated(self, ranked: Float[np.ndarray, "population size"]) -> "CMA":
        """Learns from points that it drew, which go from the best to the worst."""
        free = self.free
        n = int(free.sum())
        weights, mu_eff, c_sigma, d_sigma, c_c, c_1, c_mu = _Rates.of(n, len(ranked))
        deviations, axes = self._axes()
        whitening = axes / deviations @ axes.T
        steps = (ranked - self.mean)[:, free].astype(float) / self.step_size
        step = np.maximum(weights, 0) @ steps
        sigma_path, path = self.paths[:, free]

        sigma_path = (1 - c_sigma) * sigma_path + np.sqrt(c_sigma * (2 - c_sigma) * mu_eff) * whitening @ step
        usual_length = np.sqrt(n) * (1 - 1 / (4 * n) + 1 / (21 * n**2))
        length = np.linalg.norm(sigma_path) / usual_length
        step_size = np.clip(self.step_size * np.exp(min(c_sigma / d_sigma * (length - 1), 1)), *_STEP_SIZES)

        generations = int(self.generations) + 1
        is_steady = length / np.sqrt(1 - (1 - c_sigma) ** (2 * (generations + 1))) < 1.4 + 2 / (n + 1)
        path = (1 - c_c) * path + is_steady * np.sqrt(c_c * (2 - c_c) * mu_eff) * step
        shares = weights * np.where(weights >= 0, 1, n / (((steps @ whitening) ** 2).sum(axis=1) + 1e-8))
        kept = 1 + c_1 * (not is_steady) * c_c * (2 - c_c) - c_1 - c_mu * weights.sum()
        learned = c_1 * np.outer(path, path) + c_mu * (shares * steps.T) @ steps

        mean, covariance, paths = (np.array(array, float) for array in (self.mean, self.covariance, self.paths))
        mean[free] += self.step_size * step
        covariance[np.ix_(free, free)] = kept * (axes * deviations**2) @ axes.T + learned
        paths[:, free] = sigma_path, path
        return CMA(mean, np.array(step_size), covariance, free, paths, np.array(generations))

    def distances_to_zero(self) -> Float[np.ndarray, " size"]:
        """For each number, the step size at which zero is one standard deviation away."""
        return np.abs(self.mean) / np.sqrt(np.maximum(np.diag(self.covariance), np.finfo(np.float32).tiny))

    def without(self, index: int) -> "CMA":
        """Fixes a number at zero, and moves the others as the covariance says will best make up for that."""
        column = np.asarray(self.covariance[index], float)
        shares = column / max(column[index], np.finfo(np.float32).tiny)
        free = self.free & (np.arange(len(column)) != index)
        mean = np.where(free, self.mean - shares * self.mean[index], self.mean)
        mean[index] = 0
        covariance = self.covariance - np.outer(shares, column)
        return self._replace(mean=mean, covariance=covariance, free=free, paths=np.zeros_like(self.paths))

    def _axes(self) -> tuple[Float[np.ndarray, " free"], Float[np.ndarray, "free free"]]:
        """The standard deviation along each principal axis of the free numbers, and the axes as columns."""
        variances, axes = np.linalg.eigh(self.covariance[np.ix_(self.free, self.free)].astype(float))
        least = max(_LEAST_VARIANCE_SHARE * variances.max(), np.finfo(np.float32).tiny)
        return np.sqrt(np.maximum(variances, least)), axes
