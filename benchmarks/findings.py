"""`task: multilabel` on ODIR's eyes, beside each site's own logistic heads and pooled ones.

A fifth of the patients are the source, which labels four of the eight findings. The rest are dealt
to three sites, so that each finding is labelled at two. 30% of a site's patients are its test set.
"""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from data_sets import DATA, read_csv
from federating import MODEL, arguments, audited, features, federated, leaks
from published import markdown, publish
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import StandardScaler

from tada.recipe import Recipe
from tada.runtime.settings import validate
from tada.tasks.multilabel.reading import NO_FINDING, Examined, states
from tada.tasks.multilabel.scoring import Calls, FindingScoring
from tada.tasks.preparing import prepare

EYES = DATA / "findings"
FINDINGS = "normal", "diabetes", "glaucoma", "cataract", "amd", "hypertension", "myopia", "other"
AT_SITES = [[name for f, name in enumerate(FINDINGS) if f % 3 != site] for site in range(3)]
INVERSE_PENALTY = 0.005
"""The baselines' best, on seeds 100 to 102."""

OWN = "Each site's own logistic heads; else the source's, or chance"
POOLED = "Logistic heads on everybody's pooled labels"


def deal(seed: int, *, tested: bool = True) -> tuple[list[Examined], list[list[Examined]]]:
    """Unless ``tested``, test rows have only their site's findings, as the audit trains on them."""
    rows = read_csv(EYES / "index.csv")
    patients = np.random.default_rng(seed).permutation(sorted({row["patient"] for row in rows}))
    lots = {patient: 3.75 * place / len(patients) for place, patient in enumerate(patients)}
    parties: list[list[Examined]] = [[], [], [], []]
    for row in rows:
        party, rest = divmod(lots[row["patient"]], 1)
        test = party < 3 and rest >= 0.7
        sought = FINDINGS if test and tested else [*AT_SITES, FINDINGS[:4]][int(party)]
        present = tuple(name for name in sought if name in row["label"].split("|"))
        eye = row["path"], EYES / row["path"], "|".join(present) or NO_FINDING, row["patient"]
        absent = tuple(name for name in sought if name not in present)
        parties[int(party)].append(
            Examined(*eye, "test" if test else "train", present=present, absent=absent)
        )
    return parties[3], parties[:3]


def logistic(train: Sequence[Examined], test: Sequence[Examined], cache: Path) -> np.ndarray:
    """``(test, findings)``: a head's scores, and 0 for a finding without labels."""
    scaler = StandardScaler()
    x, new = scaler.fit_transform(features(train, cache)), scaler.transform(features(test, cache))
    scores = np.zeros((len(test), len(FINDINGS)))
    for index, said in enumerate(np.transpose(states(train, FINDINGS))):
        if (known := said >= 0).any():
            head = LogisticRegression(C=INVERSE_PENALTY, max_iter=300).fit(x[known], said[known])
            scores[:, index] = head.decision_function(new)
    return scores


def measure(seed: int, cache: Path) -> dict[str, list[float]]:
    """Each model's AUC on the findings that a site labels, on the others, and on all."""
    (source, sites), errors = deal(seed), {}
    train, test = ([[s for s in site if s.split == k] for site in sites] for k in ("train", "test"))
    ends = np.cumsum([len(own) for own in test])[:-1]
    every = [sample for own in test for sample in own]
    from_source = np.split(logistic(source, every, cache), ends)
    alone = [logistic(*pair, cache) for pair in zip(train, test, strict=True)]
    models = {
        OWN: [np.where(a, a, s) for a, s in zip(alone, from_source, strict=True)],
        POOLED: np.split(logistic(sum(train, source), every, cache), ends),
    }
    quiet = {"package": {"noise": 0}, "method_options": {"noise": 0}}
    for name, settings in (("TADA", {}), ("TADA with both `noise` settings at 0", quiet)):
        values = {"task": "multilabel", "seed": seed, "model": MODEL, **settings}
        recipe = validate(Recipe, values, place="benchmark")
        with TemporaryDirectory() as folder:
            package = prepare(source, recipe, Path(folder, "package"), cache=cache)
        found = federated(package, sites, recipe, cache)
        calls = [Calls.of(*pair).over(FINDINGS) for pair in zip(sites, found, strict=True)]
        models[name] = [own.probabilities for own in calls]
        errors[name] = FindingScoring().further_scores(Calls.pooled(calls))["calibration_error"]

    labelled = np.array([[name in own for name in FINDINGS] for own in AT_SITES])
    results = {}
    for name, scores in models.items():
        pairs = zip(test, scores, strict=True)
        aucs = 100 * np.array(
            [roc_auc_score(states(t, FINDINGS), s, average=None) for t, s in pairs]
        )
        means = aucs[labelled].mean(), aucs[~labelled].mean(), aucs.mean()
        results[name] = [*means, float(errors.get(name, np.nan))]
    return results


def accuracy(seeds: Sequence[int], cache: Path) -> str:
    runs = [measure(seed, cache) for seed in seeds]
    means = {name: np.mean([run[name] for run in runs], axis=0).tolist() for name in runs[0]}
    rows = [[name, *("" if np.isnan(x) else x for x in row)] for name, row in means.items()]
    header = "Model", "Findings that the site labels", "The others", "All", "Calibration error"
    return markdown(header, rows)


def membership(seeds: Sequence[int], cache: Path) -> str:
    masked, bare = (
        [
            audited("multilabel", *deal(s, tested=False), s, cache, privacy={"masking": masking})
            for s in seeds
        ]
        for masking in (True, False)
    )
    return leaks(
        {
            ("The source's images", "source"): masked,
            ("A site's labelled images, from the sum", "site_labelled"): masked,
            ("The same, from the site's own vectors", "site_labelled"): bare,
        }
    )


def main() -> None:
    options = arguments(__doc__).parse_args()
    name, table = ("findings-audit", membership) if options.audit else ("findings", accuracy)
    publish("multilabel.md", name, table(options.seeds, options.cache), seeds=options.seeds)


if __name__ == "__main__":
    main()
