"""What ``tada-client predict`` does with a model of bags."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from tada.data.settings import DataSettings
from tada.runtime.console import console
from tada.runtime.errors import TadaError
from tada.scores.destination import Destination, check_free, list_unreadable
from tada.tasks.bags.maps import Judged
from tada.tasks.bags.model import BagModel
from tada.tasks.bags.predictions import bag_table, per_bag, write_bags
from tada.tasks.bags.reading import read_bags
from tada.tasks.bags.tiles import Tiles


def predict_bags(
    model: BagModel, settings: DataSettings, out: Path, inputs: Sequence[Path]
) -> None:
    """Write the two tables and, if ``out`` names a map, one for each slide."""
    members = read_bags(settings, model.classes, model.preprocessing.scale, labels=False)
    destination, written = Destination.plan(out, members, inputs), []
    check_free([bag_table(destination.table)], inputs)

    def draw(judged: Judged) -> None:
        written.extend(judged.write(members, destination.maps))

    tiles = Tiles(model.network.backbone, members, cache=None)
    found = model.predict_bags(members, tiles, show=draw if destination.maps else None)
    unreadable = {row: f"{members[row].path}: {why}." for row, why in tiles.unreadable.items()}
    if len(unreadable) == len(members):
        raise TadaError(f"No image can be read. {unreadable[0]}")
    tables = write_bags(destination.table, members, found, unreadable)
    list_unreadable(unreadable)
    _, bags = per_bag(members, found)
    for label, count in Counter(bags.labels).most_common():
        console.print(f"{count:>9,}  {label or '(unreadable)'}")
    console.print(f"{len(bags.review):>9,}  bags in all; {bags.review.sum():,} to review")
    for path in (*tables, *written):
        console.print(f"Wrote {path}")
