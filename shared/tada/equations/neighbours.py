"""Nearest neighbours of unlabelled images: a metric, and label propagation."""

from functools import reduce
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from tada.equations.products import linear

BLOCK = 4096
"""Neighbours are sought within blocks of at most this many rows, which keeps the cost linear."""

APART = 3.0


class Graph(NamedTuple):
    """Each sample's nearest neighbours, and its cosine with them: both ``(samples, k)``."""

    neighbours: Tensor
    similarity: Tensor


def nearest(features: Tensor, k: int, groups: Tensor | None = None) -> Graph:
    """The ``k`` nearest neighbours by cosine. A lone sample is its own neighbour.

    Args:
        groups: A sample's own group comes last, with cosines lowered by ``APART``.
    """
    count, unit = len(features), F.normalize(features)
    blocks = -(-count // BLOCK)
    k = max(1, min(k, count // blocks - 1))
    graph = Graph(features.new_empty(count, k, dtype=torch.long), features.new_empty(count, k))
    for block in range(blocks):
        members = unit[block::blocks]
        cosines = linear(members, members)
        if groups is not None:
            cosines -= APART * (groups[block::blocks, None] == groups[block::blocks])
        similarity, local = cosines.fill_diagonal_(-2 * APART).topk(k)
        graph.neighbours[block::blocks] = local * blocks + block
        graph.similarity[block::blocks] = similarity
    return graph


def neighbour_scatter(features: Tensor, graph: Graph) -> Tensor:
    """The sum of ``d d'`` over the differences ``d`` between each sample and its neighbours."""
    differences = (features - features[column] for column in graph.neighbours.T)
    return reduce(torch.add, (linear(d.T, d.T) for d in differences))


def smooth(values: Tensor, graph: Graph, reach: float, steps: int = 20) -> Tensor:
    """Label spreading: ``z = reach * (the mean of z over the neighbours) + (1 - reach) * values``.

    Edges count in both directions, weighted by the cube of their cosine.
    """
    weights = (graph.similarity.clamp(min=0) ** 3 + 1e-6)[..., None]

    def gathered(z: Tensor) -> Tensor:
        sent = (weights * z[:, None]).flatten(0, 1)
        return (weights * z[graph.neighbours]).sum(1).index_add(0, graph.neighbours.flatten(), sent)

    degree, smoothed = gathered(torch.ones_like(values[:, :1])), values
    for _ in range(steps):
        smoothed = reach * gathered(smoothed) / degree + (1 - reach) * values
    return smoothed


def agreement(members: Tensor, neighbours: Tensor) -> Tensor:
    """The fraction of each sample's neighbours that have its class; ``members`` is one-hot."""
    return (members[neighbours].mean(1) * members).sum(1)


def cohesion(members: Tensor, graph: Graph, chance: float) -> Tensor:
    """How often neighbours have the same class: 1 for always, 0 for as often as by ``chance``.

    Where one class has nearly all samples, agreement says little, and 1 is out of reach. A
    neighbour from the sample's own group never counts as agreeing.
    """
    same = (members[graph.neighbours] * members[:, None]).sum(2)
    return ((same * (graph.similarity > 1.5 - APART)).mean() - chance) / max(1 - chance, 0.3)
