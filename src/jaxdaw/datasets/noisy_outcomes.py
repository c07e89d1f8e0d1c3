"""Finds a column that follows from the action up to noise, by two patterns that a rule's readings seldom make."""

import itertools

import numpy as np
from jaxtyping import Bool, Float
from scipy import special

Column = Float[np.ndarray, " rows"]
Matrix = Float[np.ndarray, "rows _"]

_MOST_CHOICES = 32
_LEAST_ROWS = 15
_LEAST_SHARE = 0.05
# In units of the two parts' standard deviations added up. A threshold parts a normal reading by 1.3, an even one by
# 1.7, and a sine wave by 2.1.
_WIDEST_PARTING = 2.5
_SIGNIFICANCE = 0.001
# A tie is clear if it explains this many times what chance might.
_CLEAR_TIE = 4
_LEAST_EXPLAINED = 0.05


def is_parted_by_a_choice(values: Column, actions: Matrix) -> bool:
    """Whether the values lie in clusters, one for each choice. A threshold on a reading leaves no gap."""
    least = max(_LEAST_ROWS, _LEAST_SHARE * len(values))
    for action in actions.T:
        choices = np.unique(action)
        if len(choices) > _MOST_CHOICES:
            continue
        parts = sorted((values[action == choice] for choice in choices), key=np.mean)
        for lower, upper in itertools.pairwise(parts):
            is_parted = upper.mean() - lower.mean() > _WIDEST_PARTING * (lower.std() + upper.std())
            if is_parted and min(len(lower), len(upper)) >= least:
                return True
    return False


def tied_only_through_the_action(features: Matrix, actions: Matrix) -> Bool[np.ndarray, " features"]:
    """Which features the others explain, but no longer do once the action is known.

    The action then lies between them, so one side follows from it. Readings that were both causes of the action would
    stay tied. Values cannot show which side is the later one.
    """
    rows, count = features.shape
    chance = special.chdtri(count - 1, _SIGNIFICANCE) / rows
    forms = _forms_of(actions)
    alone = features - features.mean(axis=0)
    given_action = _residuals(features, forms)
    # Two causes may happen to be uncorrelated under each action, but one then still tells how far the other strays.
    spreads = _residuals(np.abs(given_action), forms)
    is_tied = _explained_by_others(alone) > max(_CLEAR_TIE * chance, _LEAST_EXPLAINED)
    is_freed = np.maximum(_explained_by_others(given_action), _explained_by_others(spreads)) < chance
    return is_tied & is_freed


def _forms_of(actions: Matrix) -> Matrix:
    """Columns of which a sum can be any effect of a choice, or a smooth one of an amount."""
    forms = [np.ones(len(actions))]
    for action in actions.T.astype(float):
        choices = np.unique(action)
        if len(choices) <= _MOST_CHOICES:
            forms += [action == choice for choice in choices[1:]]
        else:
            scaled = action / np.abs(action).max()
            forms += [scaled, np.abs(scaled), scaled**2, scaled**3]
    return np.stack(forms, axis=1)


def _explained_by_others(centred: Matrix) -> Float[np.ndarray, " features"]:
    """The share of each column's variance that a weighted sum of the others explains."""
    lengths = np.linalg.norm(centred, axis=0)
    unit = centred / np.where(lengths > 0, lengths, 1)
    # The ridge lets columns be constant, or copies of each other.
    correlations = unit.T @ unit + 1e-9 * np.eye(len(lengths))
    return np.where(lengths > 0, 1 - 1 / np.linalg.inv(correlations).diagonal(), 0)


def _residuals(columns: Matrix, regressors: Matrix) -> Matrix:
    return columns - regressors @ np.linalg.lstsq(regressors, columns)[0]
