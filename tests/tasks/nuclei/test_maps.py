"""The distance maps, the watershed, the losses, and what the heads read."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from skimage.measure import regionprops

from tada import TadaError
from tada.adaptation.roles import Roles
from tada.data.masks.instances import Nuclei
from tada.data.taxonomy import Taxonomy
from tada.equations import segmentation
from tada.nuclei import synthetic
from tada.tasks.nuclei import features
from tada.tasks.nuclei.hierarchy import type_logits
from tada.tasks.nuclei.maps import distance_maps, separate
from tada.tasks.nuclei.metrics import match
from tada.tasks.nuclei.network import Body


def discs(*centres, radius=7, shape=(40, 50)):
    rows, columns = np.indices(shape)
    distances = np.stack([np.hypot(rows - y, columns - x) for y, x in centres])
    return ((distances.argmin(0) + 1) * (distances.min(0) <= radius)).astype(np.int32)


def test_the_maps_of_a_rectangle():
    instances = np.zeros((7, 9), np.int32)
    instances[2:5, 2:7] = 2
    horizontal, vertical, depth = maps = distance_maps(instances)
    assert horizontal[3, 2:7].tolist() == [-1, -0.5, 0, 0.5, 1]
    assert vertical[2:5, 4].tolist() == [-1, 0, 1]
    assert depth[3, 2:7].tolist() == [0.5, 1, 1, 1, 0.5]
    assert not maps[:, instances == 0].any()


def test_the_watershed_parts_touching_nuclei_and_drops_specks():
    truth = discs((15, 15), (15, 26), (26, 20))
    specked = truth.copy()
    specked[35:38, 44:47] = 4
    found = separate((specked > 0).astype(float), distance_maps(specked))
    iou = match(Nuclei.of(truth, "aaa"), Nuclei.of(found, "a" * found.max()))[2]
    assert found.max() == len(iou) == 3 and iou.min() > 0.9


def test_dice_by_hand_and_without_unknown_pixels():
    logits = 50 * torch.tensor([[1.0, 0], [1, 0], [0, 1], [1, 0]])
    targets = torch.tensor([[1.0, 0], [0, 1], [0, 1], [0, 1]])
    found = segmentation.dice(logits, targets, torch.tensor([1.0, 1, 1, 0]))
    assert found == pytest.approx(1 - (2 * 1 + 1) / (3 + 1))


def test_unknown_pixels_get_no_gradient():
    wanted = torch.from_numpy(distance_maps(discs((15, 12))))[None]
    known = torch.ones(1, 40, 50).index_fill(2, torch.arange(25, 50), 0)
    found = torch.randn_like(wanted).requires_grad_()
    segmentation.distance_loss(found, wanted, known, (wanted[:, 2] > 0).float()).backward()
    assert found.grad[..., :25].any() and not found.grad[..., 25:].any()


def test_shapes_agree_with_scikit_image():
    instances = synthetic.field(np.random.default_rng(0))[1].instances
    expected = [
        (r.area, *(np.array(r.inertia_tensor_eigvals) + 1 / 12) ** 0.5)
        for r in regionprops(instances)
    ]
    assert np.allclose(np.exp(features.shapes(instances)[:, :3]), expected, rtol=1e-4)


def test_a_nucleus_is_described_by_its_own_pixels_of_the_enlarged_levels():
    image, nuclei = synthetic.field(np.random.default_rng(0), (50, 70))
    body = Body("test_resnet", 3, 4, pretrained=False).eval()
    view, places = (
        features.FeatureMaps(body, np.array(image)),
        features.spread_pixels(nuclei.instances),
    )
    owners = nuclei.instances[places[..., 0], places[..., 1]]
    assert (owners == np.arange(1, nuclei.count + 1)[:, None]).all()
    dense = view.enlarged(view.finest.flatten(0, 1)).permute(1, 2, 0)
    start = sum(body.encoder.feature_info.channels())
    found = view.describe(nuclei.instances)[..., start : start + 4]
    assert torch.allclose(found, dense[places[..., 0], places[..., 1]], atol=1e-5)
    assert len(view.describe(0 * nuclei.instances)) == 0


@pytest.mark.parametrize(("name", "stages"), [("test_vit", 3), ("convnext_atto", 5)])
def test_an_encoder_without_a_pyramid_is_refused(name, stages):
    with pytest.raises(TadaError, match="stages of falling resolution"):
        Body(name, stages, 4, pretrained=False)


def test_parts_share_their_parents_probability_whatever_their_rows():
    taxonomy = Taxonomy(source=("a", "b"), parts={"b": ("b1", "b2", "b3")})
    roles = Roles.of(taxonomy, taxonomy.leaves, torch.device("cpu"))
    shapes = {
        "parent/weight": (2, 5),
        "parent/bias": (2,),
        "class/weight": (4, 5),
        "class/bias": (4,),
    }
    weights, x = {name: torch.randn(shape) for name, shape in shapes.items()}, torch.randn(9, 5)
    found = type_logits(roles, weights, x, torch.tensor([True, True, False, True])).softmax(1)
    parents = F.linear(x, weights["parent/weight"], weights["parent/bias"]).softmax(1)
    assert torch.allclose(found @ roles.kinship, parents, atol=1e-5) and not found[:, 2].any()
