"""The jobs that growth.py times, task by task. Later jobs use the results of earlier ones."""

import runpy
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from data_sets import ROOT, read_csv
from deployment import call
from tiny_sites import COLUMNS, SIDE, TINY_MODEL, write_sites

from tada.data.tables.spreadsheet import write_csv
from tada_client.cli import app as client
from tada_server.cli import app as server
from tada_sim.cli import app as simulator

SITES = ("site-1", "site-2", "site-3")
MODEL = f"model={TINY_MODEL}"
WIDTH, BAG_TILES, SLIDE_TILES = 1024, 20, 200

Job = tuple[str, Callable[[], object]]


def everyday(folder: Path, *settings: str) -> Iterator[Job]:
    """The commands of any task, on source.csv and site.csv in ``folder``."""
    fed, source = folder / "fed", folder / "source.csv"
    site, options = ("--site", folder / "site/config.yaml"), (f"--set={s}" for s in settings)
    call(server, "init", fed, "--host=127.0.0.1", "--port=8443", *options)
    call(client, "init", folder / "site", "--name", "site", "--data", folder / "site.csv")
    yield "`prepare`", partial(call, server, "prepare", fed, "--data", source)
    yield "`check`", partial(call, client, "check", *site)
    yield "`adapt`", partial(call, client, "adapt", *site, "--package", fed / "package.safetensors")
    yield "`predict`", partial(call, client, "predict", source, *site, "--out", folder / "p.csv")
    yield "`evaluate`", partial(call, client, "evaluate", source, *site, "--out", folder / "e")


def classification(folder: Path, images: int) -> Iterator[Job]:
    """A source, a site and a federation of so many images each."""
    scenario = write_sites(folder, sites=len(SITES), images=images // len(SITES), source=images)
    rows = (row.values() for name in SITES for row in read_csv(folder / f"{name}.csv"))
    write_csv(folder / "site.csv", COLUMNS, map(list, rows))
    yield from everyday(folder, MODEL)
    config, source, run = folder / "site/config.yaml", folder / "source.csv", folder / "run"
    site, slide = ("--site", config), slide_of(folder / "slide.tif", images)
    predict = partial(call, client, "predict", *site, "--out")
    sets = "--error=0.1", "--calibration", source
    yield "`predict --error`", partial(predict, folder / "p.csv", folder / "source", *sets)
    yield "`predict` a slide", partial(predict, folder / "map.geojson", slide, "--mpp=0.5")
    uploads = sorted((folder / "source").iterdir())[::10]
    yield "`serve`, a tenth of the images", partial(serve, config, uploads)
    yield "`label`, to the tenth answer", partial(label, config)
    yield "`export`", partial(call, client, "export", *site)
    yield "`forget`", partial(call, client, "forget", "site-1/synthetic-0000000.png", *site)
    prepared = f"--set=prepared={folder / 'fed/package.safetensors'}"
    yield "`tada-sim run`", partial(call, simulator, "run", scenario, "--out", run, prepared)
    yield "Its reports, again", partial(report, run)
    yield (
        "`audit --splits 1`",
        partial(call, simulator, "audit", scenario, "--out", run, "--splits=1"),
    )


def multilabel(folder: Path, images: int) -> Iterator[Job]:
    """An image's class is a finding, and each of six more is there by chance."""
    write_sites(folder, sites=1, images=images, source=images)
    rng, others = np.random.default_rng(0), np.array(list("ABCDEF"))
    for old, new in (("source", "source"), ("site-1", "site")):
        rows = read_csv(folder / f"{old}.csv")
        for row in rows:
            row["label"] = "|".join(filter(None, [row["label"], *others[rng.random(6) < 0.2]]))
        write_csv(folder / f"{new}.csv", COLUMNS, (list(row.values()) for row in rows))
    yield from everyday(folder, "task=multilabel", MODEL)


def bags(folder: Path, images: int) -> Iterator[Job]:
    """Patients with a bag of tiles each."""
    write_sites(folder, sites=1, images=images, source=images)
    for old, new in (("source", "source"), ("site-1", "site")):
        paths = [row["path"] for row in read_csv(folder / f"{old}.csv")]
        _write_patients(folder / f"{new}.csv", paths, BAG_TILES)
    yield from everyday(folder, "task=bags", MODEL)


def features(folder: Path, images: int) -> Iterator[Job]:
    """Classification of the rows of one file of imported features."""
    folder.mkdir(parents=True)
    rng = np.random.default_rng(0)
    for name in ("source", "site"):
        values = rng.standard_normal((images, WIDTH), np.float32)
        values[1::2, :20] += 1
        np.save(folder / f"{name}.npy", values)
        _write_patients(folder / f"{name}.csv", (f"{name}.npy#{n}" for n in range(images)), 1)
    yield from everyday(folder)


def feature_bags(folder: Path, images: int) -> Iterator[Job]:
    """Slides as files of imported features, with ten tiles in all for each image of other tasks."""
    folder.mkdir(parents=True)
    rng = np.random.default_rng(0)
    for name in ("source", "site"):
        paths = [f"{name}-{number}.npy" for number in range(10 * images // SLIDE_TILES)]
        for number, path in enumerate(paths):
            values = rng.standard_normal((SLIDE_TILES, WIDTH), np.float32)
            values[: number % 2 * 20, :20] += 1
            np.save(folder / path, values.astype(np.float16))
        _write_patients(folder / f"{name}.csv", paths, 1)
    yield from everyday(folder, "task=bags")


def _write_patients(table: Path, paths: Iterable[str], each: int) -> None:
    """Every second patient has a tumour, and every fifth is for testing."""
    patients = ((path, row // each) for row, path in enumerate(paths))
    rows = (
        (path, ("normal", "tumour")[n % 2], f"{table.stem}-{n}", "train" if n % 5 else "test")
        for path, n in patients
    )
    write_csv(table, COLUMNS, rows)


def nuclei(folder: Path, images: int) -> Iterator[Job]:
    """A hundredth as many fields of 96 pixels at each site, and a slide that is full of nuclei."""
    import tifffile

    from tada.nuclei import synthetic

    fields = images // 100
    scenario = synthetic.write_scenario(folder, small=True, train=fields, test=fields // 2)
    run, side = folder / "run", round((500 * images) ** 0.5)
    patch = np.asarray(synthetic.field(np.random.default_rng(0), (480, 480))[0])
    pixels = np.tile(patch, (side // 480 + 1, side // 480 + 1, 1))[:side, :side]
    tifffile.imwrite(slide := folder / "slide.tif", pixels, tile=(256, 256), compression="zlib")

    yield (
        "`tada-sim run`, with training the source",
        partial(call, simulator, "run", scenario, "--out", run),
    )
    yield "Its reports, again", partial(report, run)
    site = "--site", run / "sites/site-1/config.yaml"
    numbers = f"--set=class_numbers={dict(enumerate(synthetic.CLASSES, 1))}"
    call(client, "init", folder / "new", "--name=new", "--data", folder / "source.csv", numbers)
    yield "`check`", partial(call, client, "check", "--site", folder / "new/config.yaml")
    predict = partial(call, client, "predict", *site, "--out", folder / "found.csv")
    yield "`predict`", partial(predict, folder / "source.csv")
    yield "`predict` a slide", partial(predict, slide, "--slide-mpp=0.5")


def serve(config: Path, uploads: Sequence[Path]) -> None:
    """One request for each file, to the application in this process."""
    from starlette.testclient import TestClient

    from tada_client.commands.options import site_config
    from tada_client.predicting.thresholds import Targets
    from tada_client.serving import api
    from tada_client.serving.service import Service

    service = Service(site_config(config), config.parent, Targets((), None, None, None))
    headers = {"Authorization": f"Bearer {(token := api.token_of(config.parent))}"}
    with TestClient(api.application(service, token, 10**6), headers=headers) as caller:
        for path in uploads:
            caller.post("/predict", content=path.read_bytes()).raise_for_status()


def label(config: Path) -> None:
    """What the page asks of its server: the first view, and ten answers."""
    from tada_client.labelling.requests import Change, Show
    from tada_client.labelling.session import Session
    from tada_client.site.folder import Site

    session = Session.at(Site(config))
    for _ in range(10):
        view = session.view(Show())
        session.change([Change(image=view["images"][0]["id"], label=view["classes"][0]["name"])])


def report(run: Path) -> None:
    """Scores, intervals and pages, which every run ends with."""
    from tada_client.site.outcome import write_report
    from tada_sim.results import summarise

    summarise(run, name="report", sites=SITES)
    for name in SITES:
        write_report(run / "sites" / name)


def slide_of(path: Path, tiles: int, side: int = SIDE) -> Path:
    """A square of so many tiles of tissue, on a slide that is twice as wide."""
    files = runpy.run_path(str(ROOT / "tests/sample_files.py"))
    width = round(tiles**0.5) * side
    return files["write_slide"](path, (2 * width,) * 2, [(0, 0, width, width, (220, 130, 180))])
