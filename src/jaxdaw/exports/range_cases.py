"""The observations on which an export with a fallback is checked: inside its range, outside, and beside."""

import itertools

import numpy as np

from jaxdaw.core.spaces import Choices, Spaces
from jaxdaw.exports.cases import Case
from jaxdaw.exports.legend import has_whole_actions, part_places
from jaxdaw.policies.trained_range import TrainedRange
from jaxdaw.policies.validity import whole_limits

# An episode leaves the range, or comes back, at this share of its steps.
_CROSSING_SHARE = 0.15
_MOST_EDGES = 400


class RangeCases:
    def __init__(self, trained: TrainedRange, spaces: Spaces) -> None:
        flags = set(itertools.chain.from_iterable(spaces.one_hot_groups))
        self.bounds = [each for each in trained.bounds if each.place not in flags]
        """A flag of a group means nothing unless it is on or off, so it stays as it was drawn."""
        self.spaces = spaces
        self.rng = np.random.default_rng(0)
        self.whole: dict[int, list[int]] = {}
        """The limits of each place that holds whole numbers."""
        for space, places in zip(spaces.observation, part_places(spaces), strict=True):
            if (limits := whole_limits(space)) is not None:
                self.whole |= zip(places, itertools.cycle(limits.T.tolist()))

    def inside(self, cases: list[Case]) -> list[Case]:
        """The cases, with each tested feature drawn from its range. One of many would otherwise always be outside."""
        rows = np.stack([case.x for case in cases])
        for place, low, high, unseen in self.bounds:
            values = self.rng.uniform(low, high, len(rows)).astype(np.float32)
            if place in self.whole:
                lowest, highest = self.whole[place]
                values = values.round().clip(max(np.ceil(low), lowest), min(np.floor(high), highest))
            rows[:, place] = np.where(np.isin(values, unseen), low, values)
        return [case._replace(x=x) for case, x in zip(cases, rows, strict=True)]

    def excursions(self, steps: list[Case]) -> list[Case]:
        """The same episodes, in stretches of which one feature is outside."""
        exits = self._exits()
        cases = []
        away = None
        for case in steps if exits else []:
            if self.rng.random() < _CROSSING_SHARE:
                away = None if away else exits[self.rng.integers(len(exits))]
            cases.append(_moved(case, *away)._replace(origin=f"{case.origin}, moved outside") if away else case)
        return cases

    def edges(self, base: Case) -> list[Case]:
        """Each bound, and the nearest value beyond it."""
        ends = [
            (each.place, end)
            for each in self.bounds
            for end in np.array([each.low, each.high], np.float32).tolist()
            if each.place not in self.whole
        ]
        values = ends + self._exits()
        chosen = self.rng.permutation(len(values))[:_MOST_EDGES]
        return [_moved(base, *values[index])._replace(origin="beside the range", first=True) for index in chosen]

    def with_rule(self, cases: list[Case]) -> list[Case]:
        """A rule may give any action, so random ones stand in for it."""
        space = self.spaces.action
        if isinstance(space, Choices):
            actions = np.stack([self.rng.choice(values, len(cases)) for values in space.values], axis=1)
        else:
            centre, half_width, low, high = space.scaling()
            actions = centre + half_width * self.rng.uniform(-1, 1, (len(cases), len(centre)))
            actions = (actions.round() if has_whole_actions(space) else actions).clip(low, high)
        return [case._replace(fallback=action) for case, action in zip(cases, actions.astype(np.float32), strict=True)]

    def _exits(self) -> list[tuple[int, float]]:
        """Places, each with a valid value that is just outside its range."""
        exits = []
        for place, low, high, unseen in self.bounds:
            if place in self.whole:
                lowest, highest = self.whole[place]
                beyond = [np.ceil(low) - 1, np.floor(high) + 1, *unseen]
                exits += [(place, float(value)) for value in beyond if lowest <= value <= highest]
            else:
                exits += [(place, _beyond(low, -1)), (place, _beyond(high, 1))]
        return [(place, value) for place, value in exits if np.isfinite(value)]


def _beyond(bound: float, sign: int) -> float:
    """XLA takes a number below float32's smallest normal one for zero."""
    nearest = np.nextafter(np.float32(bound), np.float32(sign * np.inf))
    return float(nearest if bound else sign * np.finfo(np.float32).tiny)


def _moved(case: Case, place: int, value: float) -> Case:
    x = case.x.copy()
    x[place] = value
    return case._replace(x=x)
