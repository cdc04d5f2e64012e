from contextlib import ExitStack, suppress

import pytest

from shardline.interactions.breakers import Breakers
from shardline.interactions.misses import MissError
from shardline.schemas.callbacks import Miss


class Clock:
    now = 0

    def __call__(self):
        return self.now


def fail(breakers, endpoint="a", reason=Miss.TIMEOUT):
    with suppress(MissError), breakers.call(endpoint):
        raise MissError(reason, "")


def refusal(breakers, endpoint="a"):
    try:
        with breakers.call(endpoint):
            return None
    except MissError as error:
        return error.reason


def test_each_endpoint_has_its_own_bound():
    breakers = Breakers(2, 5, 1, Clock())
    with ExitStack() as calls:
        for _ in range(2):
            calls.enter_context(breakers.call("a"))
        assert (refusal(breakers), refusal(breakers, "b")) == (Miss.BUSY, None)
    assert refusal(breakers) is None


def test_failures_in_a_row_open_the_circuit_and_one_probe_closes_it():
    breakers = Breakers(9, 2, 1, clock := Clock())
    fail(breakers)
    assert refusal(breakers) is None
    fail(breakers)
    fail(breakers)
    assert (refusal(breakers), refusal(breakers, "b")) == (Miss.CIRCUIT_OPEN, None)
    clock.now = 1
    fail(breakers)
    assert refusal(breakers) == Miss.CIRCUIT_OPEN
    clock.now = 2
    with breakers.call("a"):
        assert refusal(breakers) == Miss.CIRCUIT_OPEN
    assert refusal(breakers) is None


@pytest.mark.parametrize("reason", [Miss.UNAVAILABLE, Miss.BUSY])
def test_the_platforms_own_failures_are_not_held_against_an_endpoint(reason):
    breakers = Breakers(9, 1, 1, Clock())
    fail(breakers, reason=reason)
    assert refusal(breakers) is None
