"""The demo: three sites and a new class, on synthetic tiles, with nothing to download."""

from pathlib import Path

from tada import synthetic

SETTINGS = {
    "name": "Demo on synthetic tiles",
    "model": {"backbone": "test_convnext", "pretrained": False, "size": 64},
}

STORY = f"""\
A demo on synthetic tiles: drawn, not patient images. Its scores say nothing about real ones.
The source knows {", ".join(synthetic.SOURCE_CLASSES)}. Three sites stain differently, and also see \
{synthetic.NEW_CLASS}.
Sites 1 and 2 have 10 labelled {synthetic.NEW_CLASS} tiles each, and site 3 has no labels at all.
So that nothing is downloaded, the backbone is a small network with random weights.
"""


def write_demo(out: Path) -> Path:
    """Draw the tiles into ``out/tiles``, and return their scenario file."""
    return synthetic.write_scenario(out / "tiles", SETTINGS, train=60, test=25, labelled=10)
