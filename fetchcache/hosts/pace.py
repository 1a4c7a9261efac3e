"""Finding a host's limit from its refusals. It is pure: the caller brings the time."""

import math
from typing import NamedTuple

_FIRST_RATE = 16.0
_LIFTED_AT = 4000.0  # a host that takes this many a second isn't limiting anyone
_SLOWEST = 1 / 30
_SLOWEST_UNANSWERED = 1.0  # for a host that refuses everything, slower still would gain nothing
_DOUBLING = 0.05  # seconds, at least: any faster, and a host's burst allowance hides its limit
_CUT = 0.9
_CREEP = 0.0002  # the nth success since a cut adds n times this share of the rate
_FEW = 3  # successes between two refusals, below which the rate that was served is a low guess
_SLOW, _MOST_HASTE = 4.0, 10.0  # below this rate such a guess is left faster, up to so many times

_DOWN_AFTER = 2.0  # seconds of nothing but 503s
_TRIAL = 3  # successes in a row, at twice the rate, which show that a 503 was no limit
_MOST_TRUST = 3  # 503s that need no trial, once trials have shown a limit
_DENSE = 0.6  # the share of 503s at which they can't be put down to chance


class Sent(NamedTuple):
    """The pace that a request went out under."""

    changes: int = 0
    rate: float = math.inf
    fleet_rate: float = math.inf  # the user's, if other workers have a share of it


class Pace:
    """The rate that a host seems to allow. It is `inf` until the host refuses, and once lifted.

    The limit lies between the rate that was served and the rate that was refused. So a refusal
    cuts to the first, successes climb halfway to the second, and from there the rate creeps up,
    faster the longer all goes well.
    """

    def __init__(self) -> None:
        self.rate = self._target = math.inf
        self._changes = 0  # an answer to what was sent before a change says nothing of it
        self._changed_at = 0.0
        self._run = 0  # successes since the change
        self._hurry_to = 0.0

    def sent(self) -> Sent:
        return Sent(self._changes, self.rate)

    def succeeded(self, sent: Sent, now: float) -> None:
        if sent.changes != self._changes or self.rate == math.inf:
            return
        self._run += 1
        if self.rate < self._target:
            grown = min(self.rate * 2 ** min(1, 1 / (self.rate * _DOUBLING)), self._target)
        else:
            grown = self.rate * (1 + _CREEP * self._haste() * self._run)
        # Late answers must not compound into a rate far beyond any that was tried.
        self.rate = max(self.rate, min(grown, sent.rate * 2))
        if self.rate >= _LIFTED_AT:
            self.rate = math.inf

    def _haste(self) -> float:
        """The creep counts successes, and at a slow host those take minutes to add up."""
        if self.rate >= min(self._hurry_to, _SLOW):
            return 1.0
        return min((_SLOW / self.rate) ** 2, _MOST_HASTE)

    def refused(self, sent: Sent, now: float) -> None:
        if sent.changes != self._changes:  # so a burst of refusals makes one cut
            return
        if self.rate == math.inf:
            self._target = sent.fleet_rate * _CUT
            self.rate = min(_FIRST_RATE, self._target)
        elif sent.fleet_rate < math.inf:  # this worker sees only its own share of what is served
            refused = min(sent.rate, sent.fleet_rate)
            self._react(refused * self._run / (self._run + 1), refused, now)
        else:
            self._react(self._run / max(now - self._changed_at, 1e-3), sent.rate, now)
        self._changes += 1
        self._changed_at, self._run = now, 0

    def _react(self, served: float, refused: float, now: float) -> None:
        self._hurry_to = refused * _CUT if self._run < _FEW else 0.0
        if served:
            self.rate = max(min(served, refused * _CUT), _SLOWEST)
            self._target = min(math.sqrt(served * refused), refused * _CUT)
        else:
            self.rate = max(self.rate / 4, min(self.rate, _SLOWEST_UNANSWERED))


class DoubtingPace(Pace):
    """A pace for 503s, which may be a limit or may be faults that no rate would cure.

    Cutting for faults that strike at random would slow to a crawl and gain nothing. So a 503 amid
    successes is put on trial: at twice the rate, a limit refuses again within a few requests.
    """

    def __init__(self) -> None:
        super().__init__()
        self._served_at = -math.inf
        self._share_refused = 0.0  # of about the last ten answers
        self._proven = 0.0  # the best rate served between two 503s of late: no limit is lower
        self._on_trial: tuple[float, float] | None = None  # the rates served and refused
        self._limits_shown = 0  # by trials. Below 0, the last one showed a fault.
        self._trust = 0

    def succeeded(self, sent: Sent, now: float) -> None:
        super().succeeded(sent, now)
        self._served_at = now
        self._share_refused *= 0.9
        if self._on_trial and self._run >= _TRIAL:
            self._on_trial, self._target = None, math.inf
            self._limits_shown = 0 if self._limits_shown == _MOST_TRUST else -1

    def refused(self, sent: Sent, now: float) -> None:
        self._share_refused = self._share_refused * 0.9 + 0.1
        if self._limits_shown < 0:
            if self._share_refused < _DENSE:
                return
            self._limits_shown = 1
        if self.rate == math.inf:
            self._served_at, self._on_trial = now, None
        super().refused(sent, now)

    def _react(self, served: float, refused: float, now: float) -> None:
        self._proven *= 0.99 if self._share_refused < _DENSE else 0.5
        if self._run >= _TRIAL:
            self._proven = max(self._proven, served)
        if self._on_trial:
            (served, refused), self._on_trial = self._on_trial, None
            self._trust = self._limits_shown = min(self._limits_shown + 1, _MOST_TRUST)
        elif not served:
            super()._react(served, refused, now)
            if now - self._served_at > _DOWN_AFTER:  # it is down: let each call learn that soon
                self.rate = max(self.rate, _FIRST_RATE)
            return
        elif self._trust:
            self._trust -= 1
        else:
            self._on_trial = served, refused
            self.rate = self._target = refused * 2
            return
        super()._react(max(served, self._proven), max(refused, self._proven), now)
