"""The offline agents learn from a plant's description."""

import dataclasses

import numpy as np
import pytest
from exported_logs import describe, true_rows, write_csv

import jaxdaw
from jaxdaw.runs.objects import read_request
from jaxdaw.runs.offline.plants import read_plant_dataset


def test_a_step_has_its_own_rows_reward_and_sees_no_outcome():
    rows = true_rows(100)
    air, kwh, price = (np.array([row[column] for row in rows]) for column in (1, 3, 4))
    rows[7][3] = "Bad"
    write_csv(rows)
    dataset = read_plant_dataset(describe(limits=["air <= 55"]), None)
    assert dataset.spaces.feature_names == ("air", "price", "hour")
    assert dataset.observation[0] == pytest.approx(np.c_[air, price, (2 + np.arange(100) / 4) % 24])
    assert [dataset.spaces.action_names[each] for each in dataset.action[:, 0]] == [row[2] for row in rows]
    assert np.flatnonzero(dataset.held_out).tolist() == [row for row in range(100) if row % 25 >= 20]

    steps = dataset.training_steps()
    drawable = [row for row in range(100) if row % 25 < 19 and row != 7]
    rewards = -kwh * price
    assert steps.drawable.tolist() == drawable
    penalty = dataset.penalty.max()
    assert penalty == pytest.approx(np.ptp(rewards[~dataset.held_out]))
    assert np.asarray(steps.reward)[drawable] == pytest.approx((rewards - penalty * (air > 55))[drawable])


def test_a_dataset_knows_the_rows_that_it_teaches():
    write_csv(true_rows(100))
    dataset = read_plant_dataset(describe(), None)
    log = jaxdaw.read_plant_log("plant.yaml")
    for rows, is_known in [(dataset.held_out, False), (np.arange(100) >= 90, True)]:
        part = log.only(rows)
        assert dataset.row_sample.is_among(part.times.astype(np.int64) / 1000, part.columns) == is_known


def test_another_policys_features_and_words_are_matched_by_name():
    write_csv(true_rows())
    own = read_plant_dataset(describe(), None)
    spaces = dataclasses.replace(
        own.spaces, feature_names=("hour", "price", "air"), action_names=("fast", "slow", "off")
    )
    other = read_plant_dataset(describe(), spaces)
    assert (other.observation[0] == own.observation[0][:, ::-1]).all() and (other.action == 2 - own.action).all()
    with pytest.raises(jaxdaw.InputError, match="knows before an action is air, price, hour"):
        read_plant_dataset(describe(), dataclasses.replace(spaces, feature_names=("hour", "kwh", "air")))


@pytest.mark.parametrize(("keys", "given", "lags"), [({}, {}, 1), ({"lags": 3}, {}, 3), ({"lags": 3}, {"lags": 0}, 0)])
def test_the_lags_are_the_users_or_the_descriptions(keys, given, lags):
    config, _ = read_request("iql", {"data": describe(**keys), **given})
    assert config.lags == lags
