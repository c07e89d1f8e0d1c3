"""Keeps a name as plain text in Markdown and in LaTeX."""

import re
import unicodedata

from jaxdaw.errors import printable

# Not every dialect of Markdown takes a backslash before these.
_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;", "$": "&#36;", "~": "&#126;"}
# An underscore within a word is no emphasis.
_MARKDOWN_MARKS = re.compile(r"[\\`*\[\]{}|]|(?<![^\W_])_|_(?![^\W_])")

_LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": r"\textasciigrave{}",
    # At the start of a row, these would be read as part of the line break before it.
    "[": "{[}",
    "*": "{*}",
}
_GREEK_IN_LATEX = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ"


def for_markdown(text: str) -> str:
    escaped = _MARKDOWN_MARKS.sub(r"\\\g<0>", printable(text))
    return escaped.translate(str.maketrans(_ENTITIES))


def for_latex(text: str) -> str:
    escaped = "".join(map(_latex_character, printable(text)))
    # Two hyphens would become a dash.
    return re.sub("-(?=-)", "-{}", escaped)


def _latex_character(character: str) -> str:
    if character not in _GREEK_IN_LATEX:
        return _LATEX.get(character, character)
    # pdfLaTeX has Greek letters only as maths.
    letter = unicodedata.name(character).split()[-1].lower().replace("lamda", "lambda")
    return f"$\\{letter.title() if character.isupper() else letter}$"
