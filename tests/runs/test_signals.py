"""Whatever asks a run to end gets a checkpoint, and whoever insists is obeyed."""

import os
import pty
import signal
import subprocess
import sys
import time
from pathlib import Path

import gymnasium
import pytest
from helpers import SMALL_DQN, checkpoints, wait_for

import jaxdaw
from jaxdaw.runs import signals

NOTICES = [signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2, signal.SIGXCPU]


def train(env="CartPole-v1", **options):
    return jaxdaw.train("dqn", env=env, agent=SMALL_DQN, steps=600, log_steps=100, out="run", **options)


@pytest.fixture
def handling():
    """Sets a signal's handler for one test, since the tests themselves may run under `nohup`."""
    before = {number: signal.getsignal(number) for number in NOTICES}
    yield signal.signal
    for number, handler in before.items():
        signal.signal(number, handler)


@pytest.mark.parametrize("number", NOTICES)
def test_a_hangup_or_a_schedulers_notice_leaves_a_checkpoint(handling, number):
    handling(number, signal.SIG_DFL)
    with pytest.raises(jaxdaw.Interrupted, match="Stopped at step 200"):
        train(callback=lambda progress: signal.raise_signal(number) if progress.steps == 200 else None)
    assert jaxdaw.load("run").steps == 200 and signal.getsignal(number) == signal.SIG_DFL


def test_nohup_and_the_users_own_handlers_are_respected(handling):
    seen = []
    handling(signal.SIGHUP, signal.SIG_IGN), handling(signal.SIGUSR1, lambda *_: seen.append(1))
    with signals.stop_requests() as stop:
        signal.raise_signal(signal.SIGHUP), signal.raise_signal(signal.SIGUSR1)
    assert seen and not stop.is_set()


def test_a_second_sigterm_leaves_a_hung_step_and_keeps_the_steps_before_it(monkeypatch):
    monkeypatch.setattr(signals, "ECHO_SECONDS", 0.2)

    reports = []  # Trials before the run step copies too, and must not hang.

    class Hanging(gymnasium.Wrapper):
        steps = 0

        def step(self, action):
            self.steps += 1
            if reports and self.steps == 46:
                for pause in (0, 0.3, 30):  # The second signal is only an echo.
                    signal.raise_signal(signal.SIGTERM)
                    time.sleep(pause)
            return super().step(action)

    with pytest.raises(jaxdaw.Interrupted, match="Stopped at step 90, without waiting"):
        train(lambda: Hanging(gymnasium.make("CartPole-v1")), eval_steps=600, callback=reports.append)
    resumed = jaxdaw.resume("run", env=lambda: gymnasium.make("CartPole-v1"), callback=lambda x: x.steps >= 100)
    assert [path.name for path in checkpoints("run")] == ["90", "100"] and resumed.metrics()[0]["updates"] > 0


STUCK = """
import contextlib, ctypes, pathlib, time
from jaxdaw.runs import signals, watchdog
watchdog.GRACE_SECONDS = 0.2
with contextlib.ExitStack() as cleanup:
    watchdog.Watchdog(cleanup, needed=True)
    cleanup.enter_context(signals.stop_requests())
    lock, library = ctypes.create_string_buffer(256), ctypes.PyDLL(None)
    library.pthread_mutex_lock(lock)
    pathlib.Path("stuck").touch()
    library.pthread_mutex_lock(lock)
"""


def test_a_second_sigterm_ends_native_code_that_holds_the_gil():
    with subprocess.Popen([sys.executable, "-c", STUCK], stderr=subprocess.PIPE, text=True) as process:
        try:
            wait_for(Path("stuck").exists, process)
            for pause in (0.01, signals.ECHO_SECONDS + 1):
                process.terminate()
                time.sleep(pause)
            assert process.poll() is None
            process.terminate()
            assert "`jaxdaw resume` continues" in process.communicate(timeout=20)[1]
        finally:
            process.kill()


def test_training_goes_on_when_its_terminal_has_closed(command, monkeypatch):
    train(callback=lambda progress: progress.steps >= 200)
    terminal, ours = pty.openpty()
    with os.fdopen(ours, "w", buffering=1) as stderr, monkeypatch.context() as patch:
        os.close(terminal)
        patch.setattr(sys, "stderr", stderr)
        assert command("resume", "run")[0] == 0
    assert jaxdaw.load("run").summary["finished"]
