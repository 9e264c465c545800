"""The demo: three sites and a new class, on synthetic tiles, with nothing to download."""

from pathlib import Path

from tada.data import synthetic

SETTINGS = {
    "name": "Demo on synthetic tiles",
    "model": {"backbone": "resnet10t", "pretrained": False, "size": 64},
}

LABELLED = 10

STORY = f"""\
A demo on synthetic tiles. They are drawn, and scores on them say nothing about real images.
The source knows {", ".join(synthetic.SOURCE_CLASSES)}.
Three sites stain differently, and have a new class: {synthetic.NEW_CLASS}.
Two of them label {LABELLED} tiles of it, and nothing else. The third labels nothing.
So that nothing is downloaded, the backbone is a small network with random weights.
"""


def write_demo(out: Path) -> Path:
    """Draw the tiles into ``out/tiles``, and return their scenario file."""
    return synthetic.write_scenario(out / "tiles", SETTINGS, train=60, test=25, labelled=LABELLED)
