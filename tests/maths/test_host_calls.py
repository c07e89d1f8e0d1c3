import threading

import jax
import numpy as np
import pytest

from jaxdaw.core.cpus import inline_cpu
from jaxdaw.core.host_calls import NO_TICKET, answering, ask_host, new_ticket


@jax.jit
def _doubling(start, ticket):
    """Adds 1 to what the host answers, until it declines. It returns the last question."""

    def turn(carry):
        _, number, _ = carry
        answered, (answer,) = ask_host([number + 1], [number], ticket)
        return answered, answer, number + 1

    return jax.lax.while_loop(lambda carry: carry[0], turn, (True, start, start))[2]


def run(ticket=NO_TICKET):
    return int(_doubling(jax.device_put(np.int32(0), inline_cpu()), ticket))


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


def test_a_responder_is_called_on_another_thread_only_with_its_own_ticket():
    results, ticket = [], new_ticket()
    with answering(double_below_20, ticket):
        thread = threading.Thread(target=lambda: results.extend(map(run, (NO_TICKET, new_ticket(), ticket))))
        thread.start()
        thread.join()
    assert results == [1, 1, 31]


def test_a_responder_keeps_the_tiniest_floats():
    tiny = []

    def respond(question, answer):
        tiny.append(float(question[0]) * 1e-300 * 1e-15 > 0)
        return double_below_20(question, answer)

    with answering(respond):
        run()
    assert tiny == [True] * 5
