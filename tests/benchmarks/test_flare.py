import sys
from dataclasses import replace

import pytest
import torch
from fedavg.loopback import local
from fedavg.plan import Settings
from fedavg.training import Head, SiteData, Trainer
from fedavg.tuning import cheapest_best, federate, tuned
from flare import AGAINST, SCENARIOS, worst_case
from process_tree import tree_cost

SETTINGS = Settings(rounds=1, epochs=5, optimiser="SGD", head_rate=0.1)


def runs(ours, network, head):
    """Each is a macro-F1 and seconds. From cached features, TADA takes a quarter of the time."""
    figures = {"empty_cache": ours, "warm_cache": (ours[0], ours[1] / 4)}
    figures |= {"fine_tuning": network, "linear_head": head}
    return {run: {"macro_f1": f1, "seconds": seconds} for run, (f1, seconds) in figures.items()}


def test_each_worst_case_may_come_from_another_scenario():
    scenarios = {
        "behind the head": [runs((80, 8), (70, 160), (83, 10))],
        "behind the network": [runs((90, 8), (95, 160), (60, 10))],
        "slow": [runs((90, 40), (60, 120), (60, 50))],
        "slow from the cache": [runs((90, 8), (60, 160), (60, 3))],
    }
    assert worst_case(scenarios) == {"f1_lead": -5, "fine_tuning": 3, "linear_head": 1.5}
    del scenarios["behind the network"]
    assert worst_case(scenarios)["f1_lead"] == -3


def test_seeds_are_averaged_before_the_better_variant_is_picked():
    seeds = [runs((80, 4), (90, 10), (60, 1)), runs((80, 12), (60, 70), (80, 7))]
    assert worst_case({"one": seeds}) == {"f1_lead": 5, "fine_tuning": 5, "linear_head": 2}


@pytest.fixture
def head(tmp_path):
    tensors = {"weight": torch.zeros(3, 3), "bias": torch.zeros(3)}
    torch.save(tensors | {"mean": torch.zeros(3), "scale": torch.ones(3)}, tmp_path / "head.pt")
    return lambda: Head(str(tmp_path / "head.pt"))


def site(*targets):
    """An image of class ``c`` has the feature ``c`` alone. One of each class is predicted."""
    return SiteData(torch.eye(3)[[*targets]].expand(4, -1, -1), torch.tensor(targets), torch.eye(3))


@pytest.mark.parametrize("masked", [False, True])
def test_only_a_masked_loss_leaves_a_class_without_examples_alone(head, masked):
    trainer = Trainer(head(), site(0, 1), replace(SETTINGS, masked=masked))
    trainer.train()
    assert trainer.predict()[:2] == [0, 1]
    assert trainer.model.weight[2].any() != masked


def test_a_rare_class_weighs_as_much_as_a_common_one(head):
    even, uneven = (Trainer(head(), data, SETTINGS) for data in (site(0, 1), site(*[0] * 9, 1)))
    even.train()
    uneven.train()
    torch.testing.assert_close(uneven.model.weight, even.model.weight)


def test_the_tuning_loop_averages_the_sites_models_by_their_examples(head):
    sites, model = [site(0, 1), site(1, 2, 2, 2, 2, 2)], head()
    alone = [Trainer(head(), data, SETTINGS) for data in sites]
    for trainer in alone:
        trainer.train()
    scores = federate(model, sites, replace(SETTINGS, personal=True), [1], list)
    torch.testing.assert_close(
        model.weight, (alone[0].model.weight + 3 * alone[1].model.weight) / 4
    )
    assert scores[replace(SETTINGS, personal=True)] == alone[0].predict() + alone[1].predict()
    assert scores[SETTINGS] == 2 * model(torch.eye(3)).argmax(1).tolist()


def test_more_rounds_are_taken_only_for_a_clear_gain():
    scores = {replace(SETTINGS, rounds=r): f1 for r, f1 in {2: 80, 5: 89.7, 20: 90}.items()}
    assert cheapest_best(scores, lambda settings: settings.rounds).rounds == 5


def test_every_scenario_has_tuned_settings_and_only_fine_tuning_trains_the_backbone():
    for name in SCENARIOS:
        assert [bool(tuned(name, variant).backbone_rate) for variant in AGAINST] == [True, False]


def test_all_interfaces_become_loopback_and_other_hosts_are_refused():
    assert local(("", 80)) == local(("0.0.0.0", 80)) == ("127.0.0.1", 80)
    assert local("/a/unix/socket") == "/a/unix/socket"
    with pytest.raises(PermissionError):
        local(("elsewhere.invalid", 80))


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux has proportional set sizes.")
def test_the_memory_of_a_command_includes_its_children():
    hold = f"{sys.executable} -c \"import time; x = b'x' * 10**8; time.sleep(2)\""
    assert 0.2 < tree_cost(["sh", "-c", f"{hold} & {hold}; wait"], {}).gigabytes < 0.3
