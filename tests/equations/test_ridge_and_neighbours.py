import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from tada.equations import neighbours
from tada.equations.calibration import patient_folds
from tada.equations.ridge import Ridge


@pytest.mark.parametrize(("samples", "unused"), [(5, 0), (12, 4), (40, 0), (40, 36)])
def test_ridge_is_where_the_gradient_of_its_objective_vanishes(samples, unused):
    torch.manual_seed(samples)
    features, targets = torch.randn(samples, 6).double() + 1, torch.randn(samples, 3).double()
    weights = torch.rand(samples).double() * (torch.arange(samples) >= unused)
    root = torch.randn(6, 6).double().triu() + 3 * torch.eye(6)
    head = [
        part.requires_grad_()
        for part in Ridge(features, root).fit(targets, weights, 0.3, freedom=2)
    ]
    misfit = weights @ (F.linear(features, *head) - targets).square().sum(1)
    size = (root @ head[0].T).square().sum()
    size += (F.linear(features.mean(0), *head) / 2).square().sum()
    for gradient in torch.autograd.grad(misfit + 0.3 * size, head):
        assert_close(gradient, torch.zeros_like(gradient))


def test_nearest_agrees_with_sorting_every_pair():
    torch.manual_seed(0)
    features = torch.randn(30, 5)
    order = F.cosine_similarity(features[:, None], features, dim=2).argsort(1, descending=True)
    assert neighbours.nearest(features, 4).neighbours.equal(order[:, 1:5])


def test_blocks_give_other_samples_with_their_true_similarity(monkeypatch):
    monkeypatch.setattr(neighbours, "BLOCK", 8)
    features = torch.randn(30, 5, generator=torch.Generator().manual_seed(0))
    graph = neighbours.nearest(features, 3)
    assert (graph.neighbours != torch.arange(30)[:, None]).all()
    cosines = F.cosine_similarity(features[:, None], features[graph.neighbours], dim=2)
    assert_close(graph.similarity, cosines)


def test_smoothing_reaches_the_solution_of_the_dense_system():
    torch.manual_seed(0)
    graph, values = neighbours.nearest(torch.randn(20, 3).double(), 4), torch.rand(20, 2).double()
    edges = (
        torch.zeros(20, 20)
        .double()
        .scatter(1, graph.neighbours, graph.similarity.relu() ** 3 + 1e-6)
    )
    walk = F.normalize(edges + edges.T, p=1)
    expected = torch.linalg.solve(torch.eye(20) - 0.6 * walk, 0.4 * values)
    assert_close(neighbours.smooth(values, graph, 0.6, steps=80), expected)


@pytest.mark.parametrize("seed", range(5))
def test_no_patient_is_in_two_folds(seed):
    torch.manual_seed(seed)
    patients = torch.randint(12, (40,))
    folds = patient_folds(patients, patients % 3, 4)
    assert all(len(folds[patients == patient].unique()) == 1 for patient in patients)
    assert set(folds.tolist()) == {0, 1, 2, 3}


def test_classes_that_cluster_only_within_patients_have_no_cohesion():
    torch.manual_seed(0)
    patients = torch.arange(40).repeat_interleave(8)
    features = torch.randn(40, 16)[patients] + 0.01 * torch.randn(320, 16)
    members = torch.eye(4)[patients % 4]
    assert neighbours.cohesion(members, neighbours.nearest(features, 5), chance=0.5) > 0.99
    between = neighbours.nearest(features, 5, patients)
    assert (patients[between.neighbours] != patients[:, None]).all()
    assert neighbours.cohesion(members, between, chance=0.5) < 0.3
    assert (
        neighbours.cohesion(members, neighbours.nearest(features, 5, 0 * patients), chance=0.5) <= 0
    )
