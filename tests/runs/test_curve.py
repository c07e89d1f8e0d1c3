"""The picture of a run's returns."""

import io
import math

import numpy as np
import pytest
from PIL import Image

from jaxdaw.runs.logs.chart import round_ticks
from jaxdaw.runs.logs.curve import learning_curve


def blue_pixels(returns):
    """The rows and columns of the training line, without the legend."""
    rows = [{"seed": 0, "step": 100 * (index + 1), "episode_return": value} for index, value in enumerate(returns)]
    picture = np.asarray(Image.open(io.BytesIO(learning_curve("a title", rows, [], ["passive"], "active"))))
    return np.nonzero((picture[70:] == (0x2A, 0x78, 0xD6)).all(axis=2))


def test_a_rising_return_is_drawn_rising_across_the_picture():
    rows, columns = blue_pixels([-5, 0, math.nan, 10])
    assert np.corrcoef(rows, columns)[0, 1] < -0.999 and np.ptp(rows) > 300 and np.ptp(columns) > 500


@pytest.mark.parametrize("returns", [[3], [0, 0], [500, 500], [1e-30, 2e-30], [-3e38, 3e38], [math.inf, 1]])
def test_flat_tiny_and_huge_returns_are_drawn(returns):
    assert blue_pixels(returns)[0].size


def test_no_returns_leave_the_axes_empty():
    assert not blue_pixels([None, math.nan])[0].size


def test_ticks_are_round_and_in_range():
    assert round_ticks(-30, 520) == [0, 100, 200, 300, 400, 500]
    assert round_ticks(-0.9, 0.25) == pytest.approx([-0.8, -0.6, -0.4, -0.2, 0, 0.2])
