"""What a round costs besides training: its time over TLS, and the bytes that a site sends."""

from collections import Counter
from pathlib import Path
from statistics import median
from typing import Any

SITES = 3


def round_time(work: Path) -> dict[str, Any]:
    """A whole masked round of the real commands, against one empty message on stock Flower.

    TADA's sites have next to nothing to train, and still go through the five exchanges of a masked
    sum, with their ledgers and the checkpoint. Neither side's first round counts.
    """
    from deployment import set_up, watch
    from stock_flower import empty_rounds
    from tiny_sites import write_sites

    from tada_sim.scenario import load_scenario

    path = write_sites(work / "tiles", sites=SITES, images=80, rounds=20, training={"steps": 0})
    ours = watch(set_up(load_scenario(path), work, work / "cache"), work).round_seconds
    stock = empty_rounds(work / "stock", work / "coordinator", sites=SITES, rounds=4)[1:]
    return {"ours": ours, "alternative": median(stock), "unit": "s", "sites": SITES}


def bytes_sent(work: Path) -> dict[str, Any]:
    """The most that a ledger shows for one round, against FedAvg's message of the same network.

    That is the default backbone, cut after the last block that is used, and a head. Sizes do not
    depend on the weights, so these are random. Neither figure counts HTTP or TLS.
    """
    from flwr.app import Array, ArrayRecord
    from tiny_sites import write_sites

    from tada.package.file import Package
    from tada_client.outgoing.ledger import read_ledger
    from tada_server.rounds.checkpoint import PACKAGE
    from tada_sim.folders import COORDINATOR
    from tada_sim.run import simulate

    model = {"pretrained": False}
    path = write_sites(work / "tiles", sites=SITES, images=40, source=30, rounds=2, model=model)
    results = simulate(path, run := work / "run")
    sent: Counter[tuple[str, int]] = Counter()
    for site in results["sites"]:
        for entry in read_ledger(run / "sites" / site):
            if entry.round:
                sent[site, entry.round] += entry.bytes
    package = Package.load(run / COORDINATOR / PACKAGE)
    network = (name for name in package.arrays if name.startswith(("backbone/", "head/")))
    whole = ArrayRecord({name: Array(package.arrays[name]) for name in network})
    return {
        "ours": max(sent.values()),
        "alternative": whole.count_bytes(),
        "unit": "bytes",
        "sites": SITES,
        "classes": len(results["classes"]),
    }
