"""The scores in ``evaluation.json``."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory

from tada.adaptation.site_model import SiteModel
from tada.adaptation.task import current_model, load_model, scoring_for
from tada.data import DataSettings, Sample
from tada.data.reading import is_table
from tada.data.tables.rows import cells_of
from tada.report.results import RESULTS, Results, compare
from tada.runtime.console import notices
from tada.runtime.errors import TadaError
from tada.runtime.wording import counted
from tada_client.config import SiteConfig
from tada_client.evaluating.subgroups import subgroups
from tada_client.site.folder import scored_by_leaves
from tada_client.site.models import Models
from tada_client.site.other_data import is_own, own_samples, read_for, unlearned

_LEARNED = (
    "Warning: the model has learned from all of these images, so it will do worse on new ones than "
    "these scores say."
)


def evaluate(
    settings: DataSettings, config: SiteConfig, folder: Path, by: Sequence[str]
) -> Results:
    """Score the site's models on the same images: all of them, and each group of ``by``."""
    model = current_model(folder, config.device)
    samples, notes = _scored(model, settings, config, folder)
    if by and not is_table(settings.data):
        raise TadaError(f"--by {by[0]}: {settings.data} is no table, so it has no columns.")
    cells = zip(*cells_of(samples, settings, by), strict=True) if by else ()
    groups = {name: subgroups(name, column) for name, column in zip(by, cells, strict=True)}

    # Features of other data are not kept, since `forget` could not find them.
    own = is_own(config, settings.data)
    with nullcontext(config.cache) if own else TemporaryDirectory() as cache:
        in_use = model.answerer(samples, Path(cache), notes)
        others, numbers = _other_models(model, folder, config.device)
        rivals = {name: m.answerer(samples, Path(cache), []) for name, m in others.items()}
    last_run = folder / "results.json"
    ordered = RESULTS.read_json(last_run).get("ordered", ()) if last_run.exists() else ()
    scoring = scoring_for(model.package.info.task).with_grades(ordered, model.package.taxonomy)
    known = scoring.known(model.package.taxonomy)

    def scores(rows: Sequence[int]) -> Results:
        ours = in_use(rows)
        found: Results = {"images": len(rows), "patients": len({samples[r].patient for r in rows})}
        for name, rival in rivals.items():
            pair = compare(rival(rows), ours, {}, known, scoring)
            found |= pair["after"] or {scoring.main: None}
            found[name] = pair["before"] and pair["before"] | {"change": pair["change"]}
        return found

    return {
        "name": config.name,
        "task": model.package.info.task,
        "time": datetime.now().astimezone().isoformat(timespec="seconds"),
        "data": str(settings.data),
        "models": numbers,
        **scores(range(len(samples))),
        "by": {name: {v: scores(rows) for v, rows in g.items()} for name, g in groups.items()},
        "notes": notes,
    }


def _scored(
    model: SiteModel, settings: DataSettings, config: SiteConfig, folder: Path
) -> tuple[list[Sample], list[str]]:
    """The labelled images that the model has not learned from, as test rows; and any caveats."""
    given = read_for(model, settings, config, folder)
    own = given if is_own(config, settings.data) else own_samples(model, config, folder)
    labelled = [sample for sample in given if sample.label or sample.masks]
    fresh = unlearned(labelled, own)
    test = [replace(sample, split="test") for sample in fresh or labelled]
    samples = [s for s in scored_by_leaves(test, model.package.taxonomy) if s.is_scored]
    if not samples:
        raise TadaError(
            f"{settings.data} has no image with a label that the model could give. If its labels "
            "are in a column of another name, add --set columns.label=NAME."
        )
    notes = [] if fresh else [_LEARNED]
    if coarse := len(test) - len(samples):
        notes.append(f"Not scored: {counted(coarse, 'image')} of a class that is split into parts.")
    if foreign := {name for sample in samples for name in sample.labels} - set(model.classes):
        notes.append(f"The model has no class {', '.join(sorted(foreign))}, which counts as wrong.")
    if not all(sample.patient_known for sample in samples):
        notes.append(
            "Images without a patient id count as independent, which makes the intervals too "
            "narrow if they share a patient."
        )
    return samples, notes


def _other_models(
    model: SiteModel, folder: Path, device: str
) -> tuple[dict[str, SiteModel], dict[str, int | None]]:
    """The source's model and the one before that in use; and the numbers of the site's two."""
    models, others = Models(folder), {"source": model.source_only(model.package, device)}
    number = version.number if (version := models.in_use()) else None
    numbers = {"in_use": number, "previous": None}
    if number and number > 1:
        try:
            previous = load_model(models.path(number - 1), folder / "packages", device)
        except (TadaError, OSError) as error:
            notices.print(f"Warning: model {number - 1} cannot be compared. {error}")
        else:
            if previous.package.info.task == model.package.info.task:
                others["previous"], numbers["previous"] = previous, number - 1
    return others, numbers
