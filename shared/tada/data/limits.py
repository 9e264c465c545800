"""How much TADA reads. Time and memory are linear below each limit, and more is refused."""

MAX_SAMPLES = 2_000_000
"""Rows of a table, images in a folder, and tiles of all slides together."""

MAX_TABLE_BYTES = 500_000_000
"""The size of a table or an annotation file; for a workbook, once unpacked."""

MAX_PIXELS = 64_000_000
"""Pixels of an image that is not a whole slide, and of one tile of a slide."""

MAX_GRID = 2_000_000
"""Tiles that cover one slide, glass included."""

MAX_CLASSES = 1_000
MAX_LABEL_LENGTH = 200
