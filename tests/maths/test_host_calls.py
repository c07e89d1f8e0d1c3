import threading

import jax
import numpy as np
import pytest

from jaxdaw.core.cpus import inline_cpu
from jaxdaw.core.host_calls import answering, ask_host


@jax.jit
def _doubling(start):
    """Adds 1 to what the host answers, until it declines. It returns the last question."""

    def turn(carry):
        _, number, _ = carry
        answered, (answer,) = ask_host([number + 1], [number])
        return answered, answer, number + 1

    return jax.lax.while_loop(lambda carry: carry[0], turn, (True, start, start))[2]


def run():
    return int(_doubling(jax.device_put(np.int32(0), inline_cpu())))


def double_below_20(question, answer):
    answer[0][()] = 2 * question[0]
    return bool(question[0] < 20)


def test_a_loop_takes_answers_until_the_host_declines():
    with answering(double_below_20):
        assert run() == 31


@pytest.mark.parametrize("kind", [ValueError, KeyboardInterrupt, SystemExit])
def test_an_error_ends_the_loop_whole_and_is_then_raised(kind):
    def respond(question, answer):
        if question[0] == 7:
            raise kind("at seven")
        return double_below_20(question, answer)

    with pytest.raises(kind, match="at seven"), answering(respond):
        last = run()
    assert last == 7


def test_a_responder_is_never_called_on_another_thread():
    results = []
    with answering(double_below_20):
        thread = threading.Thread(target=lambda: results.append(run()))
        thread.start()
        thread.join()
    assert results == [1]


def test_a_responder_keeps_the_tiniest_floats():
    tiny = []

    def respond(question, answer):
        tiny.append(float(question[0]) * 1e-300 * 1e-15 > 0)
        return double_below_20(question, answer)

    with answering(respond):
        run()
    assert tiny == [True] * 5
