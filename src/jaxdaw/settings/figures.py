"""What to draw of some runs, as a report's arguments or a sweep file's `figures` say."""

from collections.abc import Mapping

from jaxdaw.errors import InputError, unknown
from jaxdaw.settings.fields import setting, settings_class

FORMATS = ("svg", "pdf", "png")


@settings_class
class Figures:
    plot: tuple[str, ...] = setting((), "Logged quantities to draw, besides the evaluation return.")
    labels: Mapping[str, str] = setting({}, "What to call methods, tasks and panels. Their order sets the colours.")
    panels: tuple[str, ...] = setting((), "Settings whose values get panels of their own.")
    format: tuple[str, ...] = setting(("pdf", "png"), "The formats of the files.")

    def check(self) -> None:
        object.__setattr__(self, "format", tuple(dict.fromkeys(name.lower() for name in self.format)))
        for name in self.format or ("",):
            if name not in FORMATS:
                raise unknown("format", name, FORMATS)
        for pattern, label in self.labels.items():
            if not all(isinstance(text, str) and text for text in (pattern, label)):
                raise InputError(f"labels has {pattern!r}: {label!r}, but both must be text. Put a number in quotes.")
