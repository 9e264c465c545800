"""Telling tissue from glass and from unscanned areas, on a slide's overview."""

import numpy as np

_DARKER = 15
"""How much darker than its background tissue is, in some colour, of 255."""


def find_tissue(overview: np.ndarray) -> np.ndarray:
    """Where ``(height, width, 3)`` bytes are darker than the glass, and no other background.

    A scanner fills what it did not scan with black, white or grey, and its glass may be dim,
    tinted or unevenly lit. All of these are even, which tissue is not. So a pale pixel must also
    be darker than every even background near it, which rules out the blends at their borders.
    """
    from scipy.ndimage import maximum_filter, minimum_filter

    darkest, brightest = overview.min(axis=2), overview.max(axis=2)
    chroma, black = brightest - darkest, brightest <= 25
    pale = chroma <= brightest // 5 + 4
    even = pale & (maximum_filter(darkest, 3) - minimum_filter(darkest, 3) <= 8)
    # Eosin and haematoxylin absorb green most, and the tint of glass seldom does.
    stained = np.minimum(overview[..., 0], overview[..., 2]) - darkest >= 12
    clear = even & (darkest > 120) & (darkest < 253)
    if not _is_common(candidates := clear & ~stained, ~black):
        candidates = clear & (darkest > 190) & (chroma < 25)
    glass = np.median(darkest[candidates]) if _is_common(candidates, ~black) else 245
    neutral = chroma <= brightest // 32 + 2
    if neutral.all():  # On a slide in grey, only darkness tells even tissue from the background.
        neutral = darkest > 0.7 * glass
    background = black | (even & (neutral | (darkest >= glass - _DARKER)))
    nearby = minimum_filter(np.where(background, darkest, 255), 5)
    stands_out = ~pale | (darkest < np.maximum(nearby, _DARKER) - _DARKER)
    return (darkest < glass - _DARKER) & stands_out & ~black


def _is_common(pixels: np.ndarray, among: np.ndarray) -> bool:
    return bool(pixels.sum() > 0.05 * among.sum())
