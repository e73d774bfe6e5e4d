"""Token buckets."""

from collections import Counter

from uniform.grammar.options.attributes import BUCKETS, Attributes, bucket_in
from uniform.grammar.sqs_faults import Throttled

_FORGOTTEN_AFTER_SECONDS = 3600
# So that a sum of fractions does not come out just short of a whole token.
_SLACK = 1e-9


class Bucket:
    def __init__(self, capacity: float, refill: float) -> None:
        self.capacity, self.refill = capacity, refill
        self._tokens, self._used_at = capacity, float("-inf")

    def tokens(self, now: float) -> float:
        if (idle := now - self._used_at) >= _FORGOTTEN_AFTER_SECONDS:
            return self.capacity
        return min(self.capacity, self._tokens + idle * self.refill)

    def spend(self, cost: int, now: float) -> float:
        """All of the cost or none. Gives 0, or the seconds until there will be enough."""
        self._tokens, self._used_at = self.tokens(now), now
        if self._tokens + _SLACK < cost:
            return (cost - self._tokens) / self.refill
        self._tokens -= cost
        return 0


class Throttle:
    def __init__(self) -> None:
        self.buckets: dict[str, Bucket] = {}
        self.refusals = Counter[str]()

    def configure(self, attributes: Attributes) -> None:
        """A bucket whose values stay keeps its level, or setting them again would dodge it."""
        for name in BUCKETS:
            old, values = self.buckets.pop(name, None), bucket_in(attributes, name)
            if all(values):
                is_same = old and (old.capacity, old.refill) == values
                self.buckets[name] = old if old and is_same else Bucket(*values)

    def charge(self, side: str, cost: int, now: float) -> None:
        name = side if side in self.buckets else "Default"
        if name in self.buckets and (seconds := self.buckets[name].spend(cost, now)):
            self.refusals[name] += 1
            raise Throttled(seconds)
