"""How long work says how far it has got."""

from collections.abc import Callable

# Takes the name of the stage in hand and the share of it that is done.
Progress = Callable[[str, float], None]


def silent(stage: str, share: float) -> None:
    pass
