import json
import resource
import struct
from pathlib import Path

import pytest
from helpers import SMALL_DQN, arrays, same
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from wandb.proto.wandb_internal_pb2 import Record

import jaxdaw
from jaxdaw.runs.logs.trackers.tracking import Tracking

MAZE = {"steps": 400, "log_steps": 100, "eval_steps": 200, "eval_episodes": 1, "eval_episode_steps": 20}


def records(path):
    """An offline run is a LevelDB log: blocks of 32 KiB, in which a record may come in pieces."""
    data, place, pending = path.read_bytes(), 7, b""
    while place + 7 <= len(data):
        if (left := -place % 32768) and left < 7:
            place += left
            continue
        _, size, piece = struct.unpack_from("<IHB", data, place)
        pending, place = pending + data[place + 7 : place + 7 + size], place + 7 + size
        if piece in (1, 4):
            yield Record.FromString(pending)
            pending = b""


def sittings(folder):
    """Each offline run's first record, and its rows of history."""
    for path in sorted(Path(folder, "wandb").glob("offline-run-*/*.wandb")):
        found = list(records(path))
        items = [each.history.item for each in found if each.HasField("history")]
        rows = [{x.key or ".".join(x.nested_key): json.loads(x.value_json) for x in row} for row in items]
        yield next(each.run for each in found if each.HasField("run")), rows


@pytest.fixture(autouse=True)
def private_wandb(tmp_path, monkeypatch):
    import wandb

    for name in ("WANDB_CACHE_DIR", "WANDB_DATA_DIR", "WANDB_CONFIG_DIR"):
        monkeypatch.setenv(name, str(tmp_path / "wandb-home"))
    yield
    wandb.teardown()


def test_wandb_gets_settings_metrics_and_pictures_and_continues_its_record():
    labels = {"wandb_project": "study", "wandb_name": "trial", "wandb_group": "mazes", "wandb_tags": ["a", "b c"]}
    jaxdaw.train("dqn", env="Maze", agent=SMALL_DQN, seeds=2, wandb=True, out="run", **labels, **MAZE)
    run = jaxdaw.resume("run", steps=600)
    found = list(sittings("run"))
    (first, early), (second, late) = [each for each in found if each[0].display_name == "trial-1"]
    assert len({each.run_id for each, _ in found}) == 2 and first.run_id == second.run_id
    assert (first.project, first.run_group, list(first.tags)) == ("study", "mazes", ["a", "b c"])
    config = {each.key: json.loads(each.value_json) for each in first.config.update}
    assert (config["seed"], config["agent"]["batch_size"]) == (1, 8)
    for log, prefix in ((run.metrics(), "train/"), (run.evaluations(), "eval/")):
        for name in log[0].keys() - {"step", "seed"}:
            logged = {row["step"]: row[prefix + name] for row in early + late if prefix + name in row}
            assert logged == pytest.approx({r["step"]: r[name] for r in log if r["seed"] == 1 and r[name] is not None})
    assert not first.host and not list(Path("run/wandb").rglob("requirements.txt"))
    assert [row["step"] for row in early + late if "greedy_policy.path" in row] == [200, 400, 600]


def test_both_trackers_take_tables_drawings_and_text():
    config = jaxdaw.settings.sources.build_config("dqn", {"wandb": True, "tensorboard": True})
    Path("run").mkdir()
    tracking = Tracking(Path("run"), config, 0)
    tracking.table(0, 5, "ages", [{"age": 0, "size": 0.5}, {"age": 1, "size": None}])
    tracking.outputs(0, 5, {"tree.svg": "<svg/>", "tree.txt": "if <b>", "tree_nodes": 3, "cohens_d": None})
    assert len(tracking.trackers) == 2
    tracking.close()
    (table,) = Path("run/wandb").glob("offline-run-*/files/media/table/**/*.json")
    assert json.loads(table.read_text())["data"] == [[0, 0.5], [1, None]]
    pages = {path.read_text() for path in Path("run/wandb").glob("offline-run-*/files/media/html/*")}
    assert pages == {"<svg/>", "<pre>if &lt;b&gt;</pre>"}
    assert b"| 0 | 0.5 |" in next(Path("run/tensorboard/seed-0").iterdir()).read_bytes()


def tensorboard_from(step):
    return Tracking(Path("run"), jaxdaw.settings.sources.build_config("dqn", {"tensorboard": True}), step)


def test_tensorboard_shows_what_was_flushed_and_keeps_it_through_quick_resumes():
    for start in (0, 8, 10):
        tracking = tensorboard_from(start)
        for step in (start + 1, start + 5, start + 9):
            tracking.scalars(0, step, "", {"loss": 1.0})
        tracking.flush()
        steps = [event.step for event in EventAccumulator("run/tensorboard/seed-0").Reload().Tensors("loss")]
        tracking.close()
    assert steps == [1, 5, 9, 11, 15, 19]


def test_a_full_disk_drops_tensorboard():
    tracking, limits = tensorboard_from(0), resource.getrlimit(resource.RLIMIT_FSIZE)
    file = tracking.trackers["tensorboard"].files[0]
    with pytest.warns(jaxdaw.RunWarning, match="tensorboard failed"):
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
        try:
            tracking.scalars(0, 1, "", {f"loss_{index}": 1.0 for index in range(1000)})
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not tracking and file.closed


def test_a_failing_tracker_does_not_stop_the_training():
    import wandb

    def end_wandb(progress):
        if progress.steps >= 200:
            wandb.teardown()

    Path("run").mkdir(), Path("run/tensorboard").write_text("a file, where its folder should be")
    options = {"env": "Maze", "agent": SMALL_DQN, **MAZE}
    with pytest.warns(jaxdaw.RunWarning) as said:
        run = jaxdaw.train("dqn", wandb=True, tensorboard=True, out="run", callback=end_wandb, **options)
    assert [str(each.message).split()[:2] for each in said] == [["tensorboard", "failed"], ["wandb", "failed"]]
    assert run.summary["finished"] and same(arrays("run"), arrays(jaxdaw.train("dqn", **options).path))


def test_no_tracker_gets_a_secret():
    options = {"api_key": "hunter2", "server": {"url": "https://me:hunter2@plant"}}
    config = jaxdaw.settings.sources.build_config("dqn", {"wandb": True, "tensorboard": True, "env_options": options})
    Path("run").mkdir()
    Tracking(Path("run"), config, 0).close()
    for tracker in ("wandb", "tensorboard"):
        written = b"".join(path.read_bytes() for path in Path("run", tracker).rglob("*") if path.is_file())
        assert b"***@plant" in written and b"hunter2" not in written
