"""The one exception that users see, without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class TadaError(Exception):
    """A fault that the user can mend. The text names the place, the cause and the remedy."""


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence, with a leading space, that offers the nearest known word; or nothing."""
    matches = get_close_matches(word, list(known), n=1)
    return f' Did you mean "{matches[0]}"?' if matches else ""
