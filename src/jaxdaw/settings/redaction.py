"""Hides the secrets among settings, for whatever is shown or sent elsewhere."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from jaxdaw.settings.fields import dotted

HIDDEN = "***"

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_SECRET_WORD = re.compile(
    r".*(password|passwd|passphrase|passcode|secret|token|credential|cookie)"
    r"|(api|access|app|auth|private|secret|licen[cs]e)?key"
    r"|o?auth|authori[sz]ation|bearer|cred|jwt|otp|pass|pat|pin|pw|pwd|sig|signature|webhook"
)
# These name an entry of a mapping.
_PLAIN_KEY = re.compile(r"(obs|observation|state|action|reward|goal|info|image|mask|sort)_keys?$", re.IGNORECASE)
_CREDENTIALS = re.compile(
    r"""
      (?<=://) \S+ (?=@)                         # in a URL
    | (?<![^\s"'=]) [\w.-]+ : (?!//) \S+ (?=@)   # before a host, with no scheme
    | (?<=\b[Bb]earer\ ) [^\s"']+
    | -----BEGIN [\s\S]*                         # PEM
    | \b (?: sk- | sk_live_ | gh[pousr]_ | github_pat_ | glpat- | xox[abp]- | hf_ | AKIA | eyJ ) [\w.-]{16,}
    """,
    re.VERBOSE,
)
# The start of an entry in a query, a connection string, a header, a command line or JSON.
_ENTRY_NAME = re.compile(r"""(?<![\w-])(?:(?P<name>[\w-]+)(?:\s*=|["']\s*:|:\s)\s*|(?P<flag>--[\w-]+)\s+)""")
_ENTRY_VALUE = re.compile(r""""[^"]*"|'[^']*'|\{[^}]*\}|(?:(?:Basic|Bearer|Token) )?[^\s&;]+""")


def redacted(value: Any, name: str = "") -> Any:
    """Returns `value`, which is that of the setting `name`, with every secret in it hidden."""
    if _is_secret(name, value):
        return HIDDEN
    if isinstance(value, Mapping):
        return {key: redacted(item, str(key)) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [redacted(item, label) for label, item in _labelled(value)]
    if isinstance(value, str):
        return _redacted_text(value)
    return value


def redacted_message(message: str, settings: Mapping[str, Any]) -> str:
    """Hides the secrets of `settings` in a message, such as an environment's error, that may quote them."""
    for secret in sorted(set(_secrets_in(settings)) - {""}, key=len, reverse=True):
        message = re.sub(rf"(?<![^\W_]){re.escape(secret)}(?![^\W_])", HIDDEN, message)
    return _CREDENTIALS.sub(HIDDEN, message)


def _is_secret(name: str, value: Any) -> bool:
    if value is None or value == "" or isinstance(value, bool | float):
        return False
    for part in re.split("[.,]", name):
        words = [word.lower() for word in _WORD.findall(_PLAIN_KEY.sub("", part))]
        # `max_tokens` and `token_cost` are quantities.
        telling = words[-1:] if isinstance(value, int) else words + [word.removesuffix("s") for word in words]
        if any(map(_SECRET_WORD.fullmatch, telling)):
            return True
    return False


def _labelled(items: list | tuple) -> Iterator[tuple[str, Any]]:
    """Gives each item the name before it, if it follows a flag or is the second of a pair, as a header's value is."""
    for previous, item in zip([None, *items], items, strict=False):
        is_name = isinstance(previous, str) and (previous.startswith("-") or len(items) == 2)
        yield (str(previous) if is_name else ""), item


def _redacted_text(text: str) -> str:
    for secret in _spans(text)[::-1]:
        text = text[: secret.start] + HIDDEN + text[secret.stop :]
    return text


def _spans(text: str) -> list[range]:
    """Finds the places of the secrets in a text, in order. Those that overlap are joined."""
    found = [match.span() for match in _CREDENTIALS.finditer(text)]
    for entry in _ENTRY_NAME.finditer(text):
        value = _ENTRY_VALUE.match(text, entry.end())
        if value and _is_secret(entry["name"] or entry["flag"], value[0]):
            found.append(value.span())
    spans: list[range] = []
    for start, stop in sorted(found):
        if spans and start <= spans[-1].stop:
            earlier = spans.pop()
            spans.append(range(earlier.start, max(stop, earlier.stop)))
        else:
            spans.append(range(start, stop))
    return spans


def _secrets_in(value: Any, name: str = "") -> Iterator[str]:
    if isinstance(value, Mapping):
        for key, item in dotted(value, f"{name}."):
            yield from _secrets_in(item, key)
    elif isinstance(value, list | tuple):
        for label, item in _labelled(value):
            yield from _secrets_in(item, f"{name}.{label}")
    elif _is_secret(name, value):
        yield str(value)
    elif isinstance(value, str):
        for span in _spans(value):
            secret = value[span.start : span.stop].strip("\"'")
            # A message may quote a password without its user, or a token without its scheme.
            yield from (secret, re.split("[: ]", secret, maxsplit=1)[-1])
