"""Formulas and limits are read from text, and nothing in them is run."""

import numpy as np
import pytest

from jaxdaw.errors import InputError
from jaxdaw.settings.config import Config
from jaxdaw.settings.expressions import parse_expression
from jaxdaw.settings.limits import parse_limit

VALUES = {"a": np.float32([4, 9]), "heat flow": 2.0, "goal.x": 3.0, "seen[1]": 5.0, "µ": 7.0, "info.a b": 1.0}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("-a * 'heat flow' + 1", [-7, -17]),
        ("sqrt(a) ** 3 / +2", [4, 13.5]),
        ("min(a, 5, goal.x + 1.5) - max(a, seen[1])", [-1, -4.5]),
        ("abs(log(exp(a - µ)))", [3, 2]),
        ("(3 < a <= 4) + 2 * (a != 4) + 4 * (a == info['a b'])", [1, 2]),
    ],
)
def test_a_formula_has_the_value_worked_by_hand(text, expected):
    np.testing.assert_allclose(parse_expression(text, "reward").value(VALUES, np), expected, rtol=1e-6)


def test_a_formula_lists_each_name_once():
    assert parse_expression("b * 'a b' - max(b, c.d[0])", "reward").names == ("b", "a b", "c.d[0]")


@pytest.mark.parametrize(
    ("text", "expected"), [("a <= 5", [-1, 4]), ("5 >= a", [-1, 4]), ("4.5 <= a <= 10", [0.5, -1]), ("a >= 4", [0, -5])]
)
def test_the_excess_is_signed(text, expected):
    assert parse_limit(text).excess(VALUES, np).tolist() == expected


def test_a_value_on_its_bound_breaks_only_a_strict_limit():
    values = {"a": np.float32([0.3])}
    assert parse_limit("a <= 0.1 + 0.2").excess(values, np) == 0
    assert parse_limit("a < 0.3").excess(values, np) > 0


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("", "not a whole formula"),
        ("heat flow <= 3", "goes in quotes"),
        ("temp", "compares nothing"),
        ("temp == 3", "must be a bound"),
        ("1 <= 2", "names nothing"),
        ("sum(a) <= b", "mixes an episode's sum with 'b'"),
        ("sum(a + sum(b)) <= 1", "a sum inside a sum"),
        ("max(temp) <= 80", "two values or more"),
        ("a <= 1 and b <= 1", "is not allowed"),
        ("a ^ 2 <= 1", "is not allowed"),
        ("print('a') <= 1", "no function 'print'"),
        ("a.b() <= 1", "is not allowed"),
        ("a <= 1e999", "too large"),
        ("-" * 50 + "a <= 1", "operations deep"),
        ("(" * 400 + "a" + ")" * 400 + " <= 1", "not a whole formula"),
        ("a + " * 300 + "a <= 1", "longer than"),
    ],
)
def test_a_limit_that_cannot_be_read_is_refused_with_the_config(text, problem):
    with pytest.raises(InputError, match="The limit") as caught:
        Config(limits=[text])
    assert problem in str(caught.value)


def test_only_a_limit_may_have_a_sum():
    with pytest.raises(InputError, match=r"The reward 'sum\(a\)' cannot be read"):
        parse_expression("sum(a)", "reward")


def test_one_text_is_one_limit():
    assert Config(limits="'a, b' <= max(c, 1)").limits == ("'a, b' <= max(c, 1)",)
