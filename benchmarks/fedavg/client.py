"""The script that FLARE runs at each site."""

import json
import sys

import nvflare.client as flare
import torch

from fedavg.plan import Plan, Settings
from fedavg.training import Head, SiteData, Trainer


def trainer_of(plan: Plan, variant: str, site: str, settings: Settings) -> Trainer:
    if variant == "linear_head":
        return Trainer(Head(str(plan.head)), SiteData(*torch.load(plan.features(site))), settings)

    from fedavg.images import Network, SiteImages  # Seconds that the linear head need not pay.

    data = SiteImages(plan, site).as_pixels(settings.pseudo_labels)
    return Trainer(Network(str(plan.package), str(plan.head)), data, settings)


def main() -> None:
    flare.init()
    (plan, variant, settings), site = Plan.load(sys.argv[1]), flare.get_site_name()
    trainer, sent = trainer_of(plan, variant, site, settings), 0
    while flare.is_running():
        task = flare.receive()
        trainer.model.load_state_dict(task.params)
        if flare.is_train():
            trainer.train()
            weights = trainer.model.state_dict()
            sent += sum(tensor.nbytes for tensor in weights.values())
            examples = len(trainer.data.targets)
            reply = flare.FLModel(params=weights, meta={"NUM_STEPS_CURRENT_ROUND": examples})
        else:
            reply = flare.FLModel(metrics={"images": len(trainer.data.images)})
        if flare.is_evaluate() or (settings.personal and task.current_round == settings.rounds - 1):
            answers = [plan.classes[position] for position in trainer.predict()]
            plan.results(variant, site).write_text(json.dumps({"answers": answers, "bytes": sent}))
        flare.send(reply)


if __name__ == "__main__":
    main()
