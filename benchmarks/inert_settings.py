"""Checks the settings that are said to have no effect against the agents' programs, more widely than the tests do.

    ./run python benchmarks/inert_settings.py [--one-by-one] [PRESET ...]

`--one-by-one` traces again for each size and choice, which is far slower. It exits with 1 if any differ.
"""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from setting_effects import Case, disagreements

_EXTRAS = {"halving_share": 0.5, "weight_decay": 0.1, "max_gradient_norm": 1}
CASES = [
    Case("dqn", "plain"),
    Case("pqn", "plain"),
    Case("qr-dqn", "game", {"replay.prioritised": True, "epsilon_steps": 5, "greedy_ticks": 5, "optimiser": _EXTRAS}),
    Case("dqn", "choices", {"network.hidden": [], "network.fourier_features": 2, "optimiser.kind": "sgd"}),
    Case("dqn", "game", {"network.convolutions": False, "rewards.clip": 1}, "learning_rate"),
    Case("dqn", "plain", {"epsilon_steps": 5, "optimiser": _EXTRAS}, "network optimiser epsilon"),
    Case("ppo", "plain", {"value_clip": 1, "target_kl": 1, "plateau_share": 0.1, "averaged_share": 0.1}),
    Case("ppo", "throttle", {"minibatch_size": 64, "observation_widths": [1, 1], "rollout_doublings": 1}),
    Case("ppo", "continuous", {"scale_by_bounds": True}, "actor critic learning_rate"),
    Case("recurrent-ppo", "game", {"memory": "gru"}),
    Case("sympol", "choices", {"critic": "tree", "critic.trees": 2}),
    Case("sympol", "continuous", {"critic": "soft"}),
    Case("sympol", "plain", {}, "learning_rate"),
    Case("sympol", "plain", {}, "optimiser"),
    Case("sdt", "plain"),
    Case("distil", "continuous", {}, "optimiser"),
    Case("distil", "plain", {"teacher.actor": "soft"}, "learning_rate"),
    Case("recurrent-dqn", "choices", {"network.head_layers": 0, "network.dropout": 0.1}),
    Case("recurrent-dqn", "game", {"segment_steps": 2, "network.dropout": 0.1}, "network head loss epsilon"),
    Case("r2d2", "plain"),
    Case("r2d2", "game", {"exploration": "schedule", "memory": "gru"}, "beta learning_rate"),
    Case("r2d2", "plain", {"memory": "mingru"}, "epsilon optimiser"),
    Case("tandem", "plain", {"passive": {"loss": "qr", "quantiles": 3, "error_clip": 1}, "active.error_clip": 1}),
    Case("tandem", "game", {"fork.kind": "groundhog_day", "fork.epsilon": 0.1, "passive.loss": "sarsa"}),
    Case("tandem", "choices", {"fork.kind": "fixed_replay"}, "network epsilon optimiser"),
    Case("tandem", "plain", {"training": "passive", "observation_widths": [1, 1]}, unheeded=("active.",)),
]


def main() -> int:
    presets = [word for word in sys.argv[1:] if not word.startswith("-")]
    status = 0
    for case in CASES:
        if presets and case.preset not in presets:
            continue
        unreported, misreported = disagreements(case, one_by_one="--one-by-one" in sys.argv)
        print(f"{case}: inert in silence {unreported}, wrongly said to be inert {misreported}", flush=True)
        if unreported or misreported:
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
