"""``tada-server status``."""

from __future__ import annotations

from typing import TYPE_CHECKING

from rich.table import Table

from tada.runtime.console import console, notices
from tada_server.commands.options import Folder, coordinator_config

if TYPE_CHECKING:
    from tada.federation.trust import Registry
    from tada_server.rounds.status import Status
    from tada_server.transport.presence import Presence


def status(folder: Folder) -> None:
    """Show the sites, the round and the metrics."""
    from tada.federation.connection import address
    from tada.federation.trust import Registry
    from tada_server.rounds.checkpoint import PACKAGE
    from tada_server.rounds.status import read_status
    from tada_server.transport.expiry import expiry_warnings
    from tada_server.transport.presence import Presence

    connection = coordinator_config(folder).connection
    registry, progress, presence = Registry(folder), read_status(folder), Presence.read(folder)
    serving = f"running, health service on {presence.health}" if presence else "not running"
    lines = {
        "Coordinator": f"{address(connection.host, connection.port)}, {serving}",
        "Federation": registry.authority.fingerprint,
        "Package": "prepared" if (folder / PACKAGE).exists() else "not prepared",
        "Run": _describe(progress),
    }
    if progress and progress.over and progress.stage != "complete":
        lines["Result"] = progress.summary
    if progress and not progress.over:
        lines["Roster"] = registry.roster().fingerprint
    for topic, text in lines.items():
        console.print(f"{topic:<12} {text}")
    _show_sites(registry, progress, presence)
    if progress and progress.history:
        _show_rounds(progress)
    for warning in expiry_warnings(folder):
        notices.print(f"Warning: {warning}")


def _describe(progress: Status | None) -> str:
    if progress is None:
        return "not begun"
    return f"{progress.run}: {progress.stage}, {progress.round} of {progress.rounds} rounds done"


def _show_sites(registry: Registry, progress: Status | None, presence: Presence | None) -> None:
    table = _table("Site", "Fingerprint", "Expires", "State")
    for name, site in registry.roster().items():
        states = ["online" if presence and name in presence.online else "offline"]
        if progress and name in progress.sites:
            states.append(progress.sites[name])
        table.add_row(name, site.fingerprint, f"{site.expires:%Y-%m-%d}", ", ".join(states))
    for site in registry.revoked():
        table.add_row(site.name, site.fingerprint, "", "revoked")
    console.print("", table if table.rows else "No site is enrolled.", sep="\n", soft_wrap=False)


def _show_rounds(progress: Status) -> None:
    titles = {"accuracy": "Accuracy", "macro_f1": "Macro-F1"}
    if any(record.binary_pq is not None for record in progress.history):
        titles = {"binary_pq": "Binary PQ", "mf1": "mF1"}
    if any(record.auc is not None for record in progress.history):
        titles = {"auc": "AUC", "macro_f1": "Macro-F1"}
    table = _table("Round", "Sites", *titles.values(), "Note")
    for record in progress.history:
        scores = ("-" if (x := getattr(record, name)) is None else f"{x:.1f}" for name in titles)
        table.add_row(str(record.round), str(len(record.sites)), *scores, record.note)
    console.print("", table, sep="\n", soft_wrap=False)


def _table(*headers: str) -> Table:
    table = Table(box=None, pad_edge=False)
    for header in headers:
        table.add_column(header, overflow="fold", no_wrap=header in ("Fingerprint", "Expires"))
    return table
