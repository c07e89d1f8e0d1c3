"""What a reader must know about how a comparison was played, before trusting it."""

import itertools
from collections.abc import Iterator, Mapping, Sequence

from jaxdaw.runs.evaluation.recording import Request
from jaxdaw.studies.decisions.candidates import Candidate
from jaxdaw.studies.decisions.playing import OpenScenario, Played, recordings_of, repeats_itself


def cautions(
    candidates: Sequence[Candidate],
    scenarios: Mapping[str, OpenScenario],
    played: Mapping[str, Played],
    request: Request,
) -> list[str]:
    found = [scenario.note for scenario in scenarios.values() if scenario.note]
    for scenario in scenarios.values():
        if not scenario.follows_seed:
            found.append(
                f"{scenario.env.name} does not repeat an episode when it is reset with the same seed. Each policy "
                "played one fresh copy of it, and they may not have met the same episodes. Draw from self.np_random."
            )
    for candidate in candidates:
        found += [*about_run(candidate), *_about_cuts(candidate.name, played)]
    for name, scenario in scenarios.items():
        if request.episodes > 1 and repeats_itself(played[name]):
            where = "" if scenario.title is None else f" of “{name}”"
            found.append(
                f"Every episode{where} was the same, so {request.episodes:,} of them say no more than one would."
            )
    outcomes = {name: _outcomes(played[name]) for name in scenarios}
    for one, other in itertools.combinations(scenarios, 2):
        if outcomes[one] == outcomes[other] and scenarios[one].options != scenarios[other].options:
            found.append(
                f"“{one}” and “{other}” gave the very same results. Check that the environment reads their options."
            )
    return list(dict.fromkeys(found))


def about_run(candidate: Candidate) -> Iterator[str]:
    name = candidate.name
    run = candidate.run
    for seed in run.failed_seeds:
        yield f"Seed {seed} of {name} diverged, so it plays its last good policy or a better one from earlier."
    if not run.summary.get("finished", True):
        yield f"{name} is unfinished, and plays as it was after {run.steps:,} steps."


def _about_cuts(name: str, played: Mapping[str, Played]) -> Iterator[str]:
    recordings = [recording for by_candidate in played.values() for recording in by_candidate[name] if recording.cut]
    if recordings:
        cut = sum(recording.cut for recording in recordings)
        steps = max(recording.episodes.lengths.max() for recording in recordings)
        yield f"{cut:,} episodes of {name} were cut off at {steps:,} steps (--episode-steps)."


def _outcomes(played: Played) -> list[tuple[bytes, bytes]]:
    return [(each.episodes.returns.tobytes(), each.quantities.tobytes()) for each in recordings_of(played)]
