"""The one error that users are meant to see."""

from collections.abc import Iterable
from difflib import get_close_matches

_MOST_SHOWN = 80


class InputError(ValueError):
    """A request that cannot be met. The message names the cause and a remedy."""


def unknown(what: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a name that is not among `known`, with the nearest one that is."""
    names = list(known)
    nearest = get_close_matches(name.lower(), names, n=1)
    hint = f" Did you mean '{nearest[0]}'?" if nearest else ""
    shown = names if len(names) <= _MOST_SHOWN else [*names[:3], "...", names[-1]]
    return InputError(f"Unknown {what} '{name}'.{hint} Choose from: {', '.join(shown)}.")
