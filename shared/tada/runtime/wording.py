"""Numbers in sentences."""


def counted(count: int, one: str, several: str = "") -> str:
    """Such as ``1 image`` and ``1,200 images``."""
    return f"{count:,} {one if count == 1 else several or one + 's'}"
