"""The peak memory of `task: bags` at a source and a site with many slides of synthetic features.

To spare the disk, the slides are links to four files.
"""

import argparse
import resource
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import h5py
import numpy as np
from published import publish

import tada
from tada.recipe import Recipe
from tada_client.site.folder import Site


def write_slides(folder: Path, slides: int, tiles: int, width: int) -> Path:
    rng, rows = np.random.default_rng(0), ["path,label,patient"]
    tumour = rng.standard_normal(width, np.float32)
    for number in range(4):
        features = rng.standard_normal((tiles, width), np.float32)
        features[: number % 2 * tiles // 20] += tumour
        with h5py.File(folder / f"{number}.hdf5", "w") as file:
            file["features"] = features
            file["coords"] = 256 * np.stack(np.divmod(np.arange(tiles), 100), 1)
    for number in range(slides):
        (folder / f"slide-{number}.h5").symlink_to(f"{number % 4}.hdf5")
        rows.append(f"slide-{number}.h5,{('normal', 'tumour')[number % 2]},{number}")
    (folder / "slides.csv").write_text("\n".join(rows))
    return folder / "slides.csv"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in (("slides", 1000), ("tiles", 10_000), ("width", 512)):
        parser.add_argument(f"--{name}", type=int, default=default)
    sizes = vars(parser.parse_args())
    with TemporaryDirectory() as name:
        table = write_slides(folder := Path(name), **sizes)
        tada.prepare_package(table, folder / "package", task="bags")
        prepared = time.process_time()
        (folder / "config.yaml").write_text(f"name: site\ndata: {table.name}")
        site = Site(folder / "config.yaml")
        site.adapt_alone(site.keep_package(folder / "package"), Recipe(task="bags"))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    adapted = time.process_time() - prepared
    text = (
        f"With {sizes['slides']:,} slides of {sizes['tiles']:,} synthetic tiles and "
        f"{sizes['width']} imported features, memory peaks at {peak:.1f} GiB.\n"
        f"With the files in the page cache, preparing takes {prepared:.0f} CPU-seconds, "
        f"and adapting and predicting {adapted:.0f}."
    )
    publish("bags.md", "many-tiles", text)


if __name__ == "__main__":
    main()
