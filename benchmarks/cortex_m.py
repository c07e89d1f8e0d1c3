"""Runs exported C on an emulated Cortex-M4F, and sets what it needed beside what its header says.

    apt-get install gcc-arm-none-eabi libnewlib-arm-none-eabi qemu-system-arm
    ./run python benchmarks/cortex_m.py [NAME ...]

The board is given the observations of the policy's own episodes, and keeps its own state. QEMU counts instructions, not
cycles. The trainings are short, since what a step costs depends little on what was learned.
"""

import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
from measurement import ROOT, Figures, Measurement, try_out
from trials import trained

import jaxdaw
from jaxdaw.exports.c.text import literal
from jaxdaw.exports.cases import Case, played
from jaxdaw.settings.sources import build_config

SEED = 400
BRIEFLY = {"seed": SEED, "steps": 20_000, "keep_best": False}
EXAMPLES = {"network": ("ppo/cartpole", BRIEFLY), "memory": ("recurrent-ppo/position-cartpole", BRIEFLY)}
BOARD = ROOT / "benchmarks" / "cortex_m_board"
GCC = "arm-none-eabi-gcc -mcpu=cortex-m4 -mthumb -mfloat-abi=hard -mfpu=fpv4-sp-d16 -std=c99 -Os"
GCC += " -Wall -Wextra -pedantic -Wdouble-promotion -Werror -nostartfiles -Wl,--gc-sections --specs=nano.specs"
QEMU = "qemu-system-arm -machine mps2-an386 -nic none -display none -monitor none -serial none -icount shift=0"
QEMU += " -chardev stdio,id=out -semihosting-config enable=on,chardev=out"
# With that shift an instruction takes a nanosecond, and the board's timer runs at 25 MHz.
INSTRUCTIONS_PER_TICK = 40


def output_of(command: str, folder: Path) -> str:
    done = subprocess.run(command.split(), cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{command} failed:\n{done.stderr}")
    return done.stdout


def section_bytes(file: str, folder: Path) -> dict[str, int]:
    sections = re.findall(r"^\.(\w+) +(\d+)", output_of(f"arm-none-eabi-size -A {file}", folder), re.M)
    return {name: int(size) for name, size in sections}


def stated(header: str) -> dict[str, int]:
    """Reads the figures from the header's comment, as a user would."""
    patterns = {"constants": "bytes of constants", "code": "of code", "state": "bytes of state", "stack": "of stack"}
    figures = {
        name: int(re.findall(rf"([\d,]+) {words}", header)[0].replace(",", "")) for name, words in patterns.items()
    }
    (step,) = re.findall(r"A step takes (.*)", header)
    return figures | {"operations": sum(int(count.replace(",", "")) for count in re.findall(r"\d[\d,]*", step))}


def steps_header(steps: list[Case], *, is_discrete: bool) -> str:
    rows = ",\n".join("{" + ", ".join(map(literal, step.x.tolist())) + "}" for step in steps)
    return (
        f"#define STEPS {len(steps)}\n"
        f"#define STEP(state, x, action) policy_step(state, x, action{', 0' if is_discrete else ''})\n"
        f"typedef {'int' if is_discrete else 'float'} action_type;\n"
        f"static const unsigned char firsts[] = {{{', '.join(str(int(step.first)) for step in steps)}}};\n"
        f"static const float observations[][POLICY_OBSERVATION_SIZE] = {{\n{rows}\n}};\n"
    )


def own_steps(run: jaxdaw.Run) -> tuple[list[Case], np.ndarray]:
    """The steps of greedy episodes, and the loaded policy's action at each."""
    env = run.contents.open_env()
    steps = played(env, run.contents.weights(SEED, "main"), run.contents.match(env.spaces, env.name))
    policy = run.policy()
    actions = []
    for step in steps:
        if step.first:
            policy.reset()
        actions.append(np.ravel(policy(step.x)))
    return steps, np.array(actions)


def on_board(run: jaxdaw.Run, folder: Path) -> Figures:
    shutil.copytree(BOARD, folder, dirs_exist_ok=True)
    header = jaxdaw.export(run, out=folder / "policy.h")
    steps, wanted = own_steps(run)
    (folder / "steps.h").write_text(steps_header(steps, is_discrete=wanted.dtype.kind == "i"))
    output_of(f"{GCC} -c policy.c", folder)
    output_of(f"{GCC} -T link.ld -e policy_step policy.o -lm -o alone.elf", folder)
    output_of(f"{GCC} -T link.ld -e start main.c policy.o -lm -o board.elf", folder)
    ticks, stack, state, *bits = (int(word, 16) for word in output_of(f"{QEMU} -kernel board.elf", folder).split())
    given = np.array(bits, np.uint32).view(np.float32).reshape(wanted.shape)
    sections = section_bytes("policy.o", folder)
    return {
        "seed": SEED,
        "episodes": sum(step.first for step in steps),
        "steps": len(steps),
        "largest_difference": float(f"{np.abs(given - wanted).max():.2g}"),
        "stated": stated(header),
        "constants": sections.get("rodata", 0),
        "code": sections["text"],
        "flash": section_bytes("alone.elf", folder)["text"],
        "state": state,
        "stack": stack,
        "instructions": round(INSTRUCTIONS_PER_TICK * ticks / len(steps)),
        "compiler": output_of("arm-none-eabi-gcc -dumpversion", folder).strip(),
    }


def agrees(figures: Figures) -> bool:
    return figures["largest_difference"] < 1e-4 and figures["state"] == figures["stated"]["state"]


def example(name: str, preset: str, changes: dict[str, Any]) -> Measurement:
    def measure(folder: Path) -> Figures:
        run, _ = trained(build_config(preset, changes), folder / "run")
        return on_board(run, folder / "board")

    return Measurement(f"cortex-m {name}", lambda: [build_config(preset, changes)], measure, agrees)


MEASUREMENTS = tuple(example(name, *settings) for name, settings in EXAMPLES.items())

if __name__ == "__main__":
    sys.exit(try_out(MEASUREMENTS, sys.argv[1:]))
