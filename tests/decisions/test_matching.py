"""Names decide wherever both sets of spaces have them, and places decide elsewhere."""

from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import pytest

from jaxdaw import InputError, RunWarning
from jaxdaw.core.spaces import Box, Choices, Spaces
from jaxdaw.core.steps import Percept
from jaxdaw.policies.matching import match_spaces, require_same_spaces
from jaxdaw.policies.translated import as_found, as_trained

PAIR = Box((2,), "float32", (-9.0,), (9.0,))
MODE = Choices((), "int64", (3,), (0,))
PLAIN = Spaces((PAIR,), ((),), MODE, feature_names=("hot", "noise"), action_names=("off", "low", "high"))
KEYED = Spaces((PAIR, MODE), (("pair",), ("mode",)), MODE)
PUMPS = replace(PLAIN, action=Choices((2,), "int64", (2, 3), (0, 0)), masked=True, action_names=("fan", "pump"))
TURNED = Choices((2,), "int64", (3, 2), (0, 0))
WHERE = {"found_in": "this", "trained_in": "that"}


def percept(*parts, mask=None):
    return Percept(parts, mask, np.zeros(1, np.float32), np.ones(1, bool))


@pytest.mark.parametrize(
    ("trained", "changes"),
    [
        (PLAIN, {"feature_names": ("noise", "cold")}),
        (PLAIN, {"feature_names": ("a", "b")}),
        (PLAIN, {"action_names": ("low", "off", "boost")}),
        (PUMPS, {"action_names": ("fan", "valve")}),
    ],
)
def test_other_names_are_refused_and_no_names_match_by_place(trained, changes):
    (kind,) = changes
    with pytest.raises(InputError, match=f"its {kind} are .* but the run's are"):
        match_spaces(replace(trained, **changes), trained, **WHERE)
    unnamed = replace(trained, **{kind: ()})
    assert match_spaces(unnamed, trained, **WHERE).is_exact and match_spaces(trained, unnamed, **WHERE).is_exact


@pytest.mark.parametrize(("names", "found_names"), [((), ()), (tuple("abm"), ()), (tuple("abm"), tuple("mab"))])
def test_the_keys_of_a_dict_may_come_in_another_order(names, found_names):
    trained = replace(KEYED, feature_names=names)
    found = Spaces(KEYED.observation[::-1], KEYED.paths[::-1], MODE, feature_names=found_names)
    seen = as_trained(percept(np.int32([2]), np.float32([[5, 7]])), match_spaces(found, trained, **WHERE), np)
    assert [part.tolist() for part in seen.observation] == [[[5, 7]], [2]]
    with pytest.raises(InputError, match="it gives observation"):
        require_same_spaces(found, trained, **WHERE)


def test_the_components_of_a_discrete_observation_follow_their_names():
    trained = replace(PLAIN, observation=(PUMPS.action,))
    found = replace(PLAIN, observation=(TURNED,), feature_names=("noise", "hot"))
    assert match_spaces(found, trained, **WHERE).features == (1, 0)


@pytest.mark.parametrize("xp", [np, jnp])
@pytest.mark.parametrize(
    ("names", "found_names", "action", "mask"),
    [
        ("fan pump", "pump fan", [2, 1], [0, 1, 1, 1, 0]),
        ("off on off low high", "high low off on off", [0, 0], [1, 0, 0, 1, 1]),
    ],
)
def test_the_components_of_a_discrete_action_and_their_masks_follow_their_names(xp, names, found_names, action, mask):
    trained = replace(PUMPS, action_names=tuple(names.split()))
    found = replace(PUMPS, action=TURNED, action_names=tuple(found_names.split()))
    match = match_spaces(found, trained, **WHERE)
    assert as_found(xp.asarray([[1, 2]], np.int32), match, xp).tolist() == [action]
    seen = percept(np.zeros((1, 2), np.float32), mask=np.array([[1, 1, 0, 0, 1]], bool))
    assert as_trained(seen, match, xp).action_mask.tolist() == [mask]


def test_a_table_plays_by_its_names_or_by_place_if_either_side_has_none():
    valves = Box((2,), "float32", (0.0,), (100.0, 1.0))
    logged = Choices((2,), "float32", (2, 3), (0, 0), levels=((0.0, 0.5), (0.0, 50.0, 100.0)))
    table = Spaces((PAIR,), ((),), logged, feature_names=("noise", "hot"), action_names=("fan", "pump"))
    found = replace(PLAIN, action=valves, action_names=("Pump", "Fan"))
    match = match_spaces(found, table, inferred=True, **WHERE)
    assert match.features == (1, 0)
    assert valves.from_agent(as_found(jnp.int32([[1, 2]]), match, jnp)).tolist() == [[100, 0.5]]
    unnamed = replace(table, feature_names=("observation[0]", "observation[1]"))
    renamed = replace(table, feature_names=("a", "b"))
    for env, log in ((found, unnamed), (replace(found, feature_names=()), table)):
        assert match_spaces(env, log, inferred=True, **WHERE).features == (0, 1)
    with pytest.warns(RunWarning, match="takes hot as a, noise as b"):
        assert match_spaces(found, renamed.under_rules(2), inferred=True, **WHERE).features == (0, 1)
    with pytest.raises(InputError, match="The log had the features a, b"):
        match_spaces(found, renamed, inferred=True, **WHERE)
