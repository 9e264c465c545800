"""Time and memory of ``tada-client adapt`` on sites of up to a million cached images.

    python benchmarks/million.py [ROWS ...]

All is synthetic: the images are tiny files that differ in a few bytes, and their features are
clusters of the default model's width. A million rows need 11 GB in the temporary folder.
"""

import argparse
import io
import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir

import numpy as np
from PIL import Image
from published import markdown, publish
from timing import BIN, cost_of

from tada.adaptation.network import Network
from tada.data import DataSettings, Sample, read_samples, synthetic
from tada.data.loading import content_key
from tada.encoders.cache import FeatureCache
from tada.encoders.embedding import SHARD_IMAGES
from tada.package.file import Package
from tada.recipe import Recipe
from tada.tasks.preparing import prepare

BYTES_PER_ROW = 11_000
PATIENT_IMAGES, TEST_EVERY, LABELLED_EVERY = 100, 10, 101


def write_package(folder: Path) -> Package:
    synthetic.write_scenario(folder)
    recipe = Recipe.model_validate({"model": {"pretrained": False}})
    samples = read_samples(DataSettings(data=folder / "source.csv"))
    return prepare(samples, recipe, folder / "package.safetensors", cache=folder / "cache")


def write_site(site: Path, package: Package, count: int) -> Path:
    """Write the images, their features and their table, and return the config.

    A tenth of the patients are for testing, and about 1% of the other images have a label.
    """
    network, rng = Network(package), np.random.default_rng(0)
    mean, scale = (package.part("features")[name] for name in ("mean", "scale"))
    centres = rng.standard_normal((len(synthetic.CLASSES), len(mean)), np.float32) / 4
    cache = FeatureCache.open(site / "cache", network.backbone.key)
    Image.new("RGB", (8, 8)).save(picture := io.BytesIO(), "PNG")
    lines = ["path,label,patient,split\n"]
    for start in range(0, count, SHARD_IMAGES):
        rows = range(start, min(start + SHARD_IMAGES, count))
        classes, entries = rng.integers(len(centres), size=len(rows)), []
        (site / "images" / str(start)).mkdir(parents=True)
        for row, index in zip(rows, classes, strict=True):
            name, patient = f"images/{start}/{row}.png", row // PATIENT_IMAGES
            (path := site / name).write_bytes(picture.getvalue() + b"%d" % row)
            entries.append((content_key(Sample(name, path, None, name)), 0))
            test = patient % TEST_EVERY == 0
            label = synthetic.CLASSES[index] if test or row % LABELLED_EVERY == 0 else ""
            lines.append(f"{name},{label},patient {patient},{'test' if test else 'train'}\n")
        noise = 2 * rng.random((len(rows), len(mean)), np.float32) - 1
        cache.add(entries, mean + scale * (centres[classes] + noise))
    (site / "table.csv").write_text("".join(lines))
    (config := site / "config.yaml").write_text("name: large\ndata: table.csv\n")
    return config


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("rows", type=int, nargs="*", default=[10_000, 100_000, 1_000_000])
    counts = parser.parse_args().rows
    if shutil.disk_usage(gettempdir()).free < (needed := BYTES_PER_ROW * max(counts)):
        sys.exit(f"{gettempdir()} needs {needed / 1e9:.0f} GB free. TMPDIR names another folder.")
    with TemporaryDirectory() as scratch:
        package = write_package(source := Path(scratch))
        rows = []
        for count in counts:
            with TemporaryDirectory() as folder:
                config = write_site(Path(folder), package, count)
                options = "--site", config, "--package", source / "package.safetensors"
                cost = cost_of(BIN / "tada-client", "adapt", *options)
            rows.append((f"{count:,}", round(cost.cpu_seconds), cost.gigabytes))
    publish("speed.md", "million", markdown(["Images", "CPU seconds", "Peak GB"], rows))


if __name__ == "__main__":
    main()
