"""Telling tissue from glass and from unscanned areas, on a slide's overview."""

import numpy as np

_BLACK = 25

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
    chroma, black = brightest - darkest, brightest <= _BLACK
    pale = chroma <= brightest // 5 + 4
    even = pale & (maximum_filter(darkest, 3) - minimum_filter(darkest, 3) <= 8)
    neutral = chroma <= brightest // 32 + 2
    glass = _glass(overview, even, neutral)
    if neutral.all():  # On a slide in grey, only darkness tells even tissue from the background.
        filled = even & ((darkest > 0.7 * glass) | (darkest < 80))
    else:  # A narrow strip of dark fill is not even, but has no colour at all.
        filled = (even & neutral) | ((chroma <= 2) & (darkest < 120))
    background = black | filled | (even & (darkest >= glass - _DARKER))
    nearby = minimum_filter(np.where(background, darkest, 255), 5)
    stands_out = ~pale | (darkest < np.maximum(nearby, _DARKER) - _DARKER)
    return (darkest < glass - _DARKER) & stands_out & ~black


def _glass(overview: np.ndarray, even: np.ndarray, neutral: np.ndarray) -> float:
    """How bright the glass is in its darkest colour; near white if little of it shows."""
    darkest, brightest = overview.min(axis=2), overview.max(axis=2)
    scanned, clear = brightest > _BLACK, even & (darkest > 120) & (darkest < 253)
    # Eosin and haematoxylin absorb green most, and the tint of glass seldom does.
    stained = np.minimum(overview[..., 0], overview[..., 2]) - darkest >= 12
    coloured = scanned & ~(even & neutral)
    if (tinted := clear & ~stained & ~neutral).sum() > coloured.sum() / 3:
        level = float(np.median(darkest[tinted]))
        if (coloured & (darkest < level - _DARKER)).sum() > tinted.sum() / 100:
            return level  # It holds something darker, so it is not itself a pale tissue.
    bright = clear & (darkest > 190)
    for area in ((bright | tinted) & ~stained, bright & (brightest - darkest < 25)):
        if (share := area.sum() / max(scanned.sum(), 1)) > 0.05:
            return float(np.quantile(darkest[area], 1 - 0.025 / share))  # A fill may be darker.
    return 245
