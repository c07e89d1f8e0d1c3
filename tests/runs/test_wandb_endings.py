from pathlib import Path

import pytest
import wandb
from helpers import SMALL_DQN
from wandb.proto.wandb_internal_pb2 import Record

import jaxdaw
from jaxdaw.runs.logs.trackers.tracking import Tracking
from jaxdaw.settings.sources import build_config


@pytest.fixture(autouse=True)
def private_wandb(tmp_path, monkeypatch):
    for name in ("WANDB_CACHE_DIR", "WANDB_DATA_DIR", "WANDB_CONFIG_DIR"):
        monkeypatch.setenv(name, str(tmp_path / "wandb-home"))
    yield
    wandb.teardown()


def exit_codes():
    """A short offline run is a header, and then records that each follow a checksum, a size and a kind."""
    wandb.teardown()
    for path in sorted(Path("run/wandb").glob("offline-run-*/*.wandb"), key=lambda path: path.name):
        data = path.read_bytes()[7:]
        while data:
            end = 7 + int.from_bytes(data[4:6], "little")
            record, data = Record.FromString(data[7:end]), data[end:]
            if record.HasField("exit"):
                yield record.exit.exit_code


@pytest.mark.versions
def test_a_crashed_run_is_not_shown_as_finished():
    with pytest.raises(ZeroDivisionError):
        jaxdaw.train("dqn", env="CartPole-v1", agent=SMALL_DQN, wandb=True, out="run", callback=lambda _: 1 / 0)
    assert list(exit_codes()) == [1]


def test_only_a_diverged_seed_fails_and_the_wait_for_uploads_is_limited():
    Path("run").mkdir()
    tracking = Tracking(Path("run"), build_config("dqn", {"wandb": True, "seeds": 2}), 0)
    assert [run.settings.finish_timeout for run in tracking.trackers["wandb"].runs.values()] == [150, 150]
    tracking.close(failed=[1])
    assert list(exit_codes()) == [0, 1]
