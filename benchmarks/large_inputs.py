"""Time and memory on a long table and on a large slide, both generated.

python benchmarks/large_inputs.py table
python benchmarks/large_inputs.py slide SITE/config.yaml
"""

import os
import runpy
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from PIL import Image

READ = "import sys, tada.data as d; d.read_samples(d.DataSettings(data=sys.argv[1]))"


def measure(title: str, *command: str | Path) -> None:
    _, status, usage = os.wait4(subprocess.Popen(command).pid, 0)
    if status:
        sys.exit(f"{title}: failed")
    gigabytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
    print(f"{title}: {usage.ru_utime + usage.ru_stime:.1f} s of CPU, {gigabytes:.2f} GB at most")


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
    measure("slide", Path(sys.executable).with_name("tada-client"), "predict", path, *options)


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        match sys.argv[1:]:
            case ["table"]:
                table(Path(scratch))
            case ["slide", site]:
                slide(Path(scratch), site)
            case _:
                sys.exit(__doc__)
