"""An evaluation as files, and at the terminal."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from jinja2 import ChoiceLoader, Environment, PackageLoader
from rich import box
from rich.table import Table as TerminalTable

from tada.report.results import Results, scoring_of
from tada.runtime.errors import TadaError
from tada.runtime.files import Format, write_whole
from tada.scores.metrics import FEWEST_PATIENTS

FORMAT = Format("evaluation", 1)
FIGURES, PAGE = "evaluation.json", "evaluation.html"


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]


def check_folder(out: Path) -> None:
    """Refuse, before the work is done, to write over anything but an earlier evaluation."""
    out.mkdir(parents=True, exist_ok=True)
    if (out / FIGURES).exists() or (out / PAGE).exists():
        try:
            FORMAT.read_json(out / FIGURES)
        except (TadaError, OSError) as error:
            raise TadaError(
                f"{out} has an {FIGURES} or {PAGE} that is not TADA's. Choose another --out."
            ) from error


def write(out: Path, results: Results) -> list[Path]:
    FORMAT.write_json(out / FIGURES, results)
    loader = ChoiceLoader(
        [PackageLoader("tada_client.evaluating", ""), PackageLoader("tada.report")]
    )
    template = Environment(loader=loader, autoescape=True).get_template(PAGE)
    page = template.render(results=results, tables=tables(results), fewest=FEWEST_PATIENTS)
    write_whole(out / PAGE, page)
    return [out / FIGURES, out / PAGE]


def tables(results: Results) -> Iterator[Table]:
    """The overall scores, each class's, and each group's."""
    scoring, numbers = scoring_of(results), results["models"]
    main, units = scoring.main, scoring.units[1]
    rivals = {"previous": f"Model {numbers['previous']}", "source": "Source"}
    rivals = {key: title for key, title in rivals.items() if results.get(key)}
    titles = [f"In use (model {numbers['in_use']})" if numbers["in_use"] else "In use"]
    titles += rivals.values()

    def models(scores: Results) -> list[Results]:
        return [scores, *(scores[key] or {} for key in rivals)]

    overall = [
        [title, *(_figure(scores, name) for scores in models(results))]
        for name, title in scoring.titles.items()
        if results.get(name) is not None
    ]
    gains = (results[key]["change"] for key in rivals)
    shown = (_shown(gain[main], gain["interval"], "+z.1f") for gain in gains)
    overall.insert(1, [f"Gain in {scoring.titles[main]}", "", *shown])
    size = f"{results['images']:,} images of {results['patients']:,} patients"
    yield Table(f"{size}, in percent, with 95% intervals", ["", *titles], overall)

    yield Table(
        "F1 of each class",
        ["Class", units.capitalize(), "Sensitivity", *titles],
        [
            [name, f"{own[units]:,}", _figure(own, "sensitivity")]
            + [_figure(scores["classes"].get(name, {}), "f1") for scores in models(results)]
            for name, own in results.get("classes", {}).items()
            if own[units]
        ],
    )
    for column, groups in results["by"].items():
        yield Table(
            f"{scoring.titles[main]} by {column}",
            [column, "Images", "Patients", *titles],
            [
                [value, f"{group['images']:,}", f"{group['patients']:,}"]
                + [_figure(scores, main) for scores in models(group)]
                for value, group in groups.items()
            ],
        )


def for_terminal(table: Table) -> TerminalTable:
    shown = TerminalTable(title=table.title, title_justify="left", box=box.SIMPLE_HEAD)
    shown.collapse_padding = True
    for heading in table.header:
        shown.add_column(heading.replace(" (", "\n("), overflow="fold")
    for row in table.rows:
        shown.add_row(row[0], *(cell.replace(" (", "\n(") for cell in row[1:]))
    return shown


def _figure(scores: Results, name: str) -> str:
    return _shown(scores.get(name), scores.get("intervals", {}).get(name))


def _shown(value: float | None, interval: list[float] | None, form: str = ".1f") -> str:
    """An interval without width says only that resampling found no error, and is left out."""
    if value is None:
        return "\N{EN DASH}"
    if not interval or interval[0] == interval[1]:
        return f"{value:{form}}"
    return f"{value:{form}} ({interval[0]:{form}} to {interval[1]:{form}})"
