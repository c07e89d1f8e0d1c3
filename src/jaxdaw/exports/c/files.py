"""Writes any policy as a C header and its source."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from jaxdaw.core.spaces import Spaces
from jaxdaw.exports.c.costs import ESTIMATES, Costs, state_bytes
from jaxdaw.exports.c.handing_over import handing_over
from jaxdaw.exports.c.law import written_law
from jaxdaw.exports.c.operations import type_name
from jaxdaw.exports.c.program import Block
from jaxdaw.exports.c.statements import indented
from jaxdaw.exports.c.text import BANNER, header_text, literal, observation_legend, prefix_of, whole_checks
from jaxdaw.exports.c.translation import Translation, takes_mask, translate
from jaxdaw.exports.c.tree_call import translate_around
from jaxdaw.exports.legend import FALLBACK_INPUT, NO_ACTION, action_legend, gives_integers, score_names
from jaxdaw.policies.protocol import Policy, forest_in, info_read, reads_reward
from jaxdaw.policies.trained_range import TrainedRange

_MOST_LISTED = 256
_ARGUMENTS = {
    "reward": "reward is the one that came with x, and 0 at the start of an episode.",
    "info": "info has the quantities that came with x, and 0 at the start of an episode. NULL is invalid.",
    "mask": "mask has a flag for each choice, which is 0 if that is forbidden. NULL is invalid.",
    FALLBACK_INPUT: (
        "fallback is your rule's action. Outside the range, the step needs it, acts on it, and returns 1.\n"
        " * Inside, it is not read, and may be NULL."
    ),
    "scores": "scores gets the numbers that the action was chosen from, unless it is NULL.",
}
_CHECKS = {"reward": "isfinite(reward)", "info": "info != 0", "mask": "mask != 0"}

_DECLARATIONS = """{sizes}
/* All that a step changes. Each controller needs its own. One that is all zeros is at the start of an episode. */
typedef struct {{
{fields}    unsigned char started;
}} {prefix}_state;

/* Starts an episode. */
void {prefix}_reset({prefix}_state *state);

{range_test}/* Writes the action for the raw observation x, and returns 0. If an input is invalid, it writes {no_action}
 * as the action, leaves the state as it was, and returns -1.{arguments} */
{signature};
"""

_SOURCE = """#include <math.h>

#if defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__
#error "This policy needs infinity and NaN. Compile it without -ffast-math, or add -fno-finite-math-only."
#endif
typedef char {prefix}_needs_an_int_of_32_bits[sizeof(int) >= 4 ? 1 : -1];
{definitions}{range_test}
void {prefix}_reset({prefix}_state *state) {{
{reset}    state->started = 0;
}}

{signature} {{
{buffers}    int valid = {valid};
    for (int i = 0; i < {macro}_OBSERVATION_SIZE; i++) valid = valid && isfinite(x[i]);
{whole_checks}{taking}    if (!valid) {{
        for (int i = 0; i < {macro}_ACTION_SIZE; i++) action[i] = {no_action};
        return -1;
    }}
{start}
{step}    state->started = 1;
    return {status};
}}
"""


@dataclass(frozen=True)
class CFiles:
    prefix: str
    """What the names in the header start with."""
    header: str
    definitions: str
    """The source, apart from the header that must come before it."""
    costs: Costs
    parameters: dict[str, str]
    """The type of each parameter of the step, by its name."""
    score_count: int

    def source(self, header_name: str) -> str:
        return f'{BANNER} Its header says how to call it. */\n#include "{header_name}"\n\n{self.definitions}'

    def single_file(self) -> str:
        return f"{self.header}\n{self.definitions}"


def as_c_files(
    policy: Policy, spaces: Spaces, description: str, name: str = "policy", trained: TrainedRange | None = None
) -> CFiles:
    """The names in the header start with `name`, as far as C allows it. Outside `trained`, the policy hands over."""
    hands_over = trained is not None
    translation = _translation(policy, spaces, hands_over)
    prefix = prefix_of(name)
    handing = handing_over(trained, spaces, prefix)
    macro = prefix.upper()
    buffers = translation.buffers
    fields = dict(sorted((translation.memory | buffers).items(), key=lambda item: -item[1].dtype.itemsize))
    costs = translation.costs.plus(handing.costs)._replace(state_bytes=state_bytes(fields.values()))
    parameters = _parameters(policy, spaces, translation, prefix, hands_over)
    sizes = _sizes(policy, spaces, translation)
    shared = {
        "prefix": prefix,
        "macro": macro,
        "signature": f"int {prefix}_step({', '.join(kind + name for name, kind in parameters.items())})",
        "no_action": f"{macro}_NO_ACTION" if gives_integers(spaces.action) else "NAN",
    }
    declarations = _DECLARATIONS.format(
        sizes="".join(f"#define {macro}_{key} {literal(size)}\n" for key, size in sizes.items()),
        fields="".join(_field(name, block, is_buffer=name in buffers) for name, block in fields.items()),
        arguments="".join(f"\n * {_ARGUMENTS[name]}" for name in parameters if name in _ARGUMENTS),
        range_test=handing.declaration,
        **shared,
    )
    definitions = _SOURCE.format(
        definitions="".join(f"\n{text}" for text in translation.definitions),
        reset=indented(translation.reset),
        buffers=indented(f"{type_name(x.dtype)} *const {name} = state->{name};" for name, x in buffers.items()),
        valid=_validity(policy, parameters),
        whole_checks=whole_checks(spaces),
        start=f"    if (!state->started) {prefix}_reset(state);\n" if translation.memory else "",
        step=indented(translation.step),
        range_test=handing.definition,
        taking=handing.taking,
        status=handing.status,
        **shared,
    )
    header = header_text(name, description, _legend(policy, spaces, translation, costs), declarations)
    return CFiles(prefix, header, definitions, costs, parameters, translation.score_count)


def _translation(policy: Policy, spaces: Spaces, hands_over: bool) -> Translation:
    if forest := forest_in(policy, spaces):
        return translate_around(forest, policy, spaces, hands_over)
    return written_law(policy, spaces, hands_over) or translate(policy, spaces, hands_over)


def _parameters(
    policy: Policy, spaces: Spaces, translation: Translation, prefix: str, hands_over: bool
) -> dict[str, str]:
    parameters = {"state": f"{prefix}_state *", "x": "const float *"}
    if reads_reward(policy):
        parameters["reward"] = "float "
    if info_read(policy):
        parameters["info"] = "const float *"
    if takes_mask(spaces):
        parameters["mask"] = "const unsigned char *"
    action_type = "int *" if gives_integers(spaces.action) else "float *"
    if hands_over:
        parameters[FALLBACK_INPUT] = f"const {action_type}"
    parameters["action"] = action_type
    if translation.score_count:
        parameters["scores"] = "float *"
    return parameters


def _validity(policy: Policy, parameters: dict[str, str]) -> str:
    checks = [check for name, check in _CHECKS.items() if name in parameters]
    checks += [f"isfinite(info[{place}])" for place in range(len(info_read(policy)))]
    return " && ".join(checks) or "1"


def _sizes(policy: Policy, spaces: Spaces, translation: Translation) -> dict[str, int]:
    sizes = {"OBSERVATION_SIZE": spaces.size, "ACTION_SIZE": math.prod(spaces.action.shape)}
    if info_read(policy):
        sizes["INFO_SIZE"] = len(info_read(policy))
    if takes_mask(spaces):
        sizes["MASK_SIZE"] = spaces.mask_size
    if translation.score_count:
        sizes["SCORE_SIZE"] = translation.score_count
    if gives_integers(spaces.action):
        sizes["NO_ACTION"] = NO_ACTION
    return sizes


def _legend(policy: Policy, spaces: Spaces, translation: Translation, costs: Costs) -> Iterator[str]:
    yield from costs.sentences()
    yield ESTIMATES
    yield ""
    yield from observation_legend(spaces, names_entries=bool(spaces.feature_names) or spaces.size <= _MOST_LISTED)
    yield from (f"info[{place}] is {key}" for place, key in enumerate(info_read(policy)))
    yield from action_legend(spaces)
    if 0 < translation.score_count <= _MOST_LISTED:
        for place, name in enumerate(score_names(policy, spaces, translation.score_count)):
            yield f"scores[{place}] is for {name}"


def _field(name: str, block: Block, *, is_buffer: bool) -> str:
    remark = " /* Used only during a step. */" if is_buffer else ""
    return f"    {type_name(block.dtype)} {name}[{block.size}];{remark}\n"
