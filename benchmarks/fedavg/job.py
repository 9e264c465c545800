"""FLARE's own FedAvg recipe in its simulator. In FLARE's environment:

python -m fedavg.job JOB.json
"""

import sys
from pathlib import Path

from nvflare.app_opt.pt.recipes.fedavg import FedAvgRecipe
from nvflare.recipe import SimEnv
from nvflare.recipe.utils import add_final_global_evaluation

from fedavg.loopback import is_confined
from fedavg.plan import Plan

POLL_SECONDS = 0.1
"""How soon a client asks for its next task. With FLARE's default it idles 2 seconds a round."""


def main(path: str) -> None:
    if not is_confined():
        raise SystemExit("FLARE would listen on all interfaces. Run benchmarks/flare.py instead.")
    plan, variant, settings = Plan.load(path)
    models = {
        "linear_head": {"class_path": "fedavg.training.Head", "args": {"path": str(plan.head)}},
        "fine_tuning": {
            "class_path": "fedavg.images.Network",
            "args": {"package": str(plan.package), "head": str(plan.head)},
        },
    }
    recipe = FedAvgRecipe(
        name=variant,
        model=models[variant],
        min_clients=len(plan.tables),
        num_rounds=settings.rounds,
        train_script=str(Path(__file__).with_name("client.py")),
        train_args=path,
    )
    recipe.add_server_config({"server": {"task_request_interval": POLL_SECONDS}})
    if not settings.personal:
        add_final_global_evaluation(recipe)
    recipe.execute(SimEnv(clients=list(plan.tables), workspace_root=f"{plan.folder}/workspace"))


if __name__ == "__main__":
    main(sys.argv[1])
