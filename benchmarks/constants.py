"""Whether the default method's constants carry over to a data set that did not set them.

    python benchmarks/constants.py --out runs/bench

Every constant is tried a step lower and a step higher, on seed 100. For each data set in turn, each
then takes its best value on the other data sets. That set's scenarios are scored with those values.
"""

import hashlib
from collections.abc import Callable
from functools import partial
from statistics import mean

from cases import case
from direct import Bench, arguments, recipe_for, run, scores, with_recipe
from published import REPORTING_SEEDS, markdown, publish
from results import kept, shared_out
from scenarios import FIVE_LABELS, REAL, at_hand, sets_of

from tada.adaptation.methods.auto.options import Options

TUNING_SEED = 100
DEFAULTS = Options().model_dump(exclude={"noise"})  # The audit sets the noise, not the accuracy.
BOUNDED = {"source_decay": (0.25, 0.75), "clean_above": (0.71, 0.87)}
TRIED = [
    {},
    *(
        {key: other}
        for key, value in DEFAULTS.items()
        for other in BOUNDED.get(key, (value / 2, value * 2))
    ),
]
CASES = (*REAL[:4], *FIVE_LABELS)


def macro_f1s(bench: Bench, name: str, seed: int, tried: list[dict[str, float]]) -> list[float]:
    sites = case(name, seed, bench.out / "images")
    learners, found = bench.learners(sites, recipe_for(sites, seed)), []
    for values in tried:
        recipe = recipe_for(sites, seed, [f"method_options={values}", "guard=false"])
        changed = [with_recipe(learner, recipe) for learner in learners]
        found.append(scores(sites, run(sites, changed, recipe))["macro_f1"])
    return found


def chosen_without(left_out: str, table: dict[str, list[float]]) -> dict[str, float]:
    rows = [row for name, row in table.items() if sets_of(name)[0] != left_out]
    means = [mean(column) for column in zip(*rows, strict=True)]
    better = sorted((m, i) for i, m in enumerate(means) if m > means[0])
    return {key: value for _, i in better for key, value in TRIED[i].items()}


def main() -> None:
    options = arguments(__doc__).parse_args()
    bench, names, seeds = Bench.of(options), at_hand(CASES), options.seeds or REPORTING_SEEDS
    folder = bench.out / "constants"

    def job(name: str, seed: int, tried: list[dict[str, float]]) -> Callable[[], list[float]]:
        path = (
            folder / f"{name} {seed} {hashlib.sha256(repr(tried).encode()).hexdigest()[:12]}.json"
        )
        return partial(kept, path, partial(macro_f1s, bench, name, seed, tried))

    if len(sets := {sets_of(name)[0] for name in names}) < 2:
        print("Skipping the constants: leaving a set out takes at least two.")
        return
    table = shared_out(folder, {name: job(name, TUNING_SEED, TRIED) for name in names})
    chosen = {data: chosen_without(data, table) for data in sorted(sets)}
    for data, values in chosen.items():
        print(f"Without {data}: {values}")
    jobs = {f"{n} {s}": job(n, s, [{}, chosen[sets_of(n)[0]]]) for s in seeds for n in names}
    found, lines = shared_out(folder, jobs), []
    for place, title in enumerate(("The defaults", "Set without that data set")):
        cells = [mean(found[f"{name} {seed}"][place] for seed in seeds) for name in names]
        lines.append([title, *cells, mean(cells)])
    text = markdown(["", *(f"`{name}`" for name in names), "Mean"], lines)
    publish("accuracy.md", "constants", text, seeds=seeds)


if __name__ == "__main__":
    main()
