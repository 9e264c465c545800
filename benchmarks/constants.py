"""Whether the default method's constants carry over to a data set that did not set them.

    python benchmarks/constants.py --out runs/bench

Every constant is tried a step lower and a step higher, on seed 100. For each data set in turn, each
then takes its best value on the other data sets. That set's scenarios are scored with those values.
"""

from functools import partial
from statistics import mean

from cases import STRESS, case, data_set
from direct import Bench, arguments, print_table, recipe_for, run, scores, with_recipe
from scenarios import FIVE_LABELS, NAMES, kept

from tada.adaptation.methods.auto import Options

TUNING_SEED = 100
DEFAULTS = Options().model_dump(exclude={"noise"})  # The audit sets the noise, not the accuracy.
BOUNDED = {"evenness": (0.2, 0.5), "source_decay": (0.3, 0.9), "clean_above": (0.78, 0.94)}
TRIED = [
    {},
    *(
        {key: other}
        for key, value in DEFAULTS.items()
        for other in BOUNDED.get(key, (value / 2, value * 2))
    ),
]
TUNED_ON = (*NAMES, *FIVE_LABELS, *(name for name in STRESS if "missing" not in name))


def macro_f1s(bench: Bench, name: str, seed: int, tried: list[dict[str, float]]) -> list[float]:
    sites = case(name, seed, bench.out / "images")
    learners, found = bench.learners(sites, recipe_for(sites, seed)), []
    for values in tried:
        recipe = recipe_for(sites, seed, [f"method_options={values}", "guard=false"])
        changed = [with_recipe(learner, recipe) for learner in learners]
        found.append(scores(sites, run(sites, changed, recipe))["macro_f1"])
    return found


def chosen_without(left_out: str, table: dict[str, list[float]]) -> dict[str, float]:
    rows = [row for name, row in table.items() if data_set(name) != left_out]
    means = [mean(column) for column in zip(*rows, strict=True)]
    better = sorted((m, i) for i, m in enumerate(means) if m > means[0])
    return {key: value for _, i in better for key, value in TRIED[i].items()}


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--cases", nargs="+", choices=TUNED_ON, default=TUNED_ON, metavar="NAME")
    options = parser.parse_args()
    bench = Bench.of(options)
    folder = bench.out / "constants"
    table = {
        name: kept(folder / f"{name}.json", partial(macro_f1s, bench, name, TUNING_SEED, TRIED))
        for name in options.cases
    }
    chosen = {data: chosen_without(data, table) for data in sorted({*map(data_set, table)})}
    for data, values in chosen.items():
        print(f"Without {data}: {values}")
    names, row = [name for name in NAMES + FIVE_LABELS if name in table], []
    for name in names:
        measure = partial(macro_f1s, bench, name, tried=[chosen[data_set(name)]])
        paths = {seed: folder / f"{name} {seed} left out.json" for seed in options.seeds}
        row.append(mean(kept(path, partial(measure, seed))[0] for seed, path in paths.items()))
    print_table("macro_f1", names, {"its data set left out": row})


if __name__ == "__main__":
    main()
