"""Keeps what reading a log has dropped, and what it has to say."""

from dataclasses import dataclass, field

from jaxdaw.datasets.plants.log import Dropped, local_time
from jaxdaw.datasets.plants.stamps import Flags, Milliseconds


@dataclass
class Record:
    zone: str
    dropped: list[Dropped] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def drop(self, chosen: Flags, times: Milliseconds, reason: str, unit: str = "rows", tag: str = "") -> None:
        if chosen.any():
            self.add(Dropped(reason, int(chosen.sum()), unit, tag, local_time(times[chosen.argmax()], self.zone)))

    def add(self, dropped: Dropped) -> None:
        """Adds to the count of an earlier entry, if one has the same reason."""
        for place, earlier in enumerate(self.dropped):
            if (earlier.reason, earlier.tag) == (dropped.reason, dropped.tag):
                self.dropped[place] = earlier._replace(count=earlier.count + dropped.count)
                return
        self.dropped.append(dropped)
