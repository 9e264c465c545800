"""Time and memory on a long table and on a large slide, both generated.

python benchmarks/large_inputs.py table
python benchmarks/large_inputs.py slide SITE/config.yaml
"""

import runpy
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from PIL import Image
from timing import BIN, cost_of

READ = "import sys, tada.data as d; d.read_samples(d.DataSettings(data=sys.argv[1]))"


def measure(title: str, *command: str | Path) -> None:
    cost = cost_of(*command)
    print(f"{title}: {cost.cpu_seconds:.1f} s of CPU, {cost.gigabytes:.2f} GB at most")


def table(folder: Path) -> None:
    """Only the first image exists, so every other path also takes the search for a misspelling."""
    Image.new("RGB", (8, 8)).save(folder / "0.png")
    for rows in (100_000, 1_000_000):
        with (folder / "table.csv").open("w") as file:
            file.write("path,label,patient\n")
            file.writelines(f"{n}.png,class {n % 9},patient {n // 10}\n" for n in range(rows))
        measure(f"{rows:,} rows", sys.executable, "-c", READ, folder / "table.csv")


def slide(folder: Path, config: str) -> None:
    """50,000 pixels a side at 0.25 microns, a tenth of it tissue."""
    write_slide = runpy.run_path(str(Path(__file__).parents[1] / "tests/sample_files.py"))[
        "write_slide"
    ]
    tissue = [(10_000, 10_000, 30_000, 22_500, (220, 130, 180))]
    path = write_slide(folder / "slide.tif", (50_000, 50_000), tissue, mpp=0.25)
    options = "--site", config, "--out", str(folder / "map.geojson"), "--mpp", "0.5"
    measure("slide", BIN / "tada-client", "predict", path, *options)


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        match sys.argv[1:]:
            case ["table"]:
                table(Path(scratch))
            case ["slide", site]:
                slide(Path(scratch), site)
            case _:
                sys.exit(__doc__)
