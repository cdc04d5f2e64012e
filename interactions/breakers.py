"""For each application's endpoint: a bound on open calls, and a circuit breaker. No I/O."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from shardline.interactions.misses import MissError
from shardline.schemas.callbacks import Miss

_MOST_REMEMBERED = 100_000
_THE_ENDPOINTS_FAULT = (Miss.TIMEOUT, Miss.ENDPOINT_FAILED, Miss.BAD_ANSWER)


@dataclass(slots=True)
class _Circuit:
    calls: int = 0
    failures: int = 0
    next_probe: float = 0


class Breakers:
    def __init__(
        self, most_calls: int, most_failures: int, rest: float, clock: Callable[[], float]
    ) -> None:
        self._most_calls, self._most_failures = most_calls, most_failures
        self._rest, self._clock = rest, clock
        self._circuits: OrderedDict[Hashable, _Circuit] = OrderedDict()

    @contextmanager
    def call(self, endpoint: Hashable) -> Iterator[None]:
        """Raises `MissError` if the call may not be made. The block reports a failure with one."""
        circuit = self._circuits.setdefault(endpoint, _Circuit())
        self._circuits.move_to_end(endpoint)
        if len(self._circuits) > _MOST_REMEMBERED:
            self._circuits.popitem(last=False)
        self._admit(circuit)
        circuit.calls += 1
        try:
            yield
        except MissError as error:
            if error.reason in _THE_ENDPOINTS_FAULT:
                circuit.failures += 1
                if circuit.failures == self._most_failures:
                    circuit.next_probe = self._clock() + self._rest
            raise
        else:
            circuit.failures = 0
        finally:
            circuit.calls -= 1
            if not (circuit.calls or circuit.failures):
                self._circuits.pop(endpoint, None)

    def _admit(self, circuit: _Circuit) -> None:
        if circuit.calls >= self._most_calls:
            raise MissError(Miss.BUSY, f"{circuit.calls} calls to the endpoint are unanswered")
        if circuit.failures >= self._most_failures:
            if self._clock() < circuit.next_probe:
                detail = f"the endpoint failed {circuit.failures} times in a row, and is rested"
                raise MissError(Miss.CIRCUIT_OPEN, detail)
            circuit.next_probe = self._clock() + self._rest
