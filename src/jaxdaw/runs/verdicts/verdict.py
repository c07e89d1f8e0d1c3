"""A verdict, and how it is put in words. It needs no JAX, so that a report can show a stored one."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

Answer = Literal["better", "worse", "cannot tell"]
INFERRED = "the rule in use"


@dataclass(frozen=True)
class Verdict:
    """How a policy compares with the rule in use on a log's held-out rows, under judges that it was not trained in."""

    answer: Answer
    against: str
    saving: float
    """The gain in reward, as a share of the size of the rule's. `low` and `high` are its 95% interval."""
    low: float
    high: float
    reasons: list[str]
    """Why the answer is not "better"."""
    test: str | None
    """The test on the plant that would tell, where the log cannot."""
    outside_limits: float
    """The share of steps that break a limit, for the limit with the most."""
    outside_log: float
    """The share of steps that are further from the log's middle than 99% of its own."""

    def __str__(self) -> str:
        return " ".join([self.headline, *self.reasons, *filter(None, [self.test])])

    @property
    def headline(self) -> str:
        """Where the log cannot tell, it leaves out the saving, which may be far off."""
        saving = f"{self.saving:.1%} on held-out days (95% interval {self.low:.1%} to {self.high:.1%})"
        match self.answer:
            case "better":
                return f"Better than {self.against}: it saves {saving}."
            case "worse":
                return f"Worse than {self.against}."
            case "cannot tell":
                return f"This log cannot tell whether it is better than {self.against}."

    def as_dict(self) -> dict[str, Any]:
        return dataclasses.asdict(self) | {"text": str(self)}

    @staticmethod
    def from_dict(stored: Mapping[str, Any]) -> "Verdict":
        return Verdict(**{field.name: stored[field.name] for field in dataclasses.fields(Verdict)})


def by_seed(seeds: Sequence[int], verdicts: Sequence[Verdict]) -> list[str]:
    """A paragraph for each verdict that differs, which names its seeds if there are several."""
    sharing: dict[str, list[str]] = {}
    for seed, verdict in zip(seeds, verdicts, strict=False):
        sharing.setdefault(str(verdict), []).append(str(seed))
    if len(seeds) == 1:
        return list(sharing)
    return [f"Seed{'s' * (len(own) > 1)} {', '.join(own)}: {text}" for text, own in sharing.items()]


def stored_verdicts(summary: Mapping[str, Any]) -> list[Verdict]:
    return [Verdict.from_dict(each) for each in summary.get("verdicts", ())]
