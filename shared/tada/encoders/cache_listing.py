"""What the three ``cache`` commands print."""

from datetime import datetime
from pathlib import Path

from rich.table import Table

from tada.encoders import cache
from tada.runtime.console import console


def print_cache(root: Path) -> None:
    """A line for each model that has features there."""
    table = Table("Model", "Images", "Size", "Last added", box=None, pad_edge=False)
    for folder in cache.model_folders(root):
        if images := {key for shard in cache.shards(folder) for key, _ in cache.entries_of(shard)}:
            files = [shard.stat() for shard in cache.shards(folder)]
            added = datetime.fromtimestamp(max(file.st_mtime for file in files))
            size = _megabytes(sum(file.st_size for file in files))
            table.add_row(folder.name[:12], f"{len(images):,}", size, f"{added:%Y-%m-%d %H:%M}")
    if table.rows:
        console.print(f"Features in {root}:")
        console.print(table)
    else:
        console.print(f"{root} holds no features.")


def clear_cache(root: Path) -> None:
    if freed := cache.clear(root):
        size = _megabytes(freed)
        console.print(f"Deleted {size} of features from {root}. The next run embeds them anew.")
    else:
        console.print(f"{root} holds no features, so nothing was deleted.")


def _megabytes(size: int) -> str:
    return f"{size / 1e6:,.1f} MB"
