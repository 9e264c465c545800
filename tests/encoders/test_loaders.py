"""Each kind of model and checkpoint gives, at a site, the answers that it gave its owner."""

import json
from argparse import Namespace
from collections import defaultdict
from pathlib import PurePosixPath

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
import torchvision
from torch import nn

from tada.encoders.encoder import load_encoder, source_encoder
from tada.encoders.spec import EncoderSpec
from tada.recipe import ModelSettings, Recipe
from tada.runtime.errors import TadaError
from tada.runtime.settings import load_settings

IMAGES = torch.randn(3, 3, 32, 32, generator=torch.Generator().manual_seed(0))


def at_site(**settings):
    """The encoder as a site rebuilds it from JSON and arrays, and the head."""
    source, head = source_encoder(ModelSettings(**{"size": 32} | settings), None, 0)
    spec = EncoderSpec.model_validate_json(source.spec.model_dump_json())
    site = load_encoder(spec, {k: t.numpy() for k, t in source.model.state_dict().items()}, "cpu")
    assert site.key == source.key
    return site, head


def answers(**settings):
    site, head = at_site(**{"backbone": "test_resnet", "classes": ("a", "b")} | settings)
    assert site.spec.layers
    return nn.functional.linear(site(IMAGES), **head).softmax(1)


def trained(model):
    """With weights and batch statistics that no other model has."""
    torch.manual_seed(1)
    for parameter in model.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    model.train()(torch.randn(8, 3, 32, 32))
    return model.eval().requires_grad_(False)


def resnet(head=None, **arguments):
    model = timm.create_model("test_resnet", num_classes=2, **arguments)
    model.fc = head or model.fc
    return trained(model)


def under(prefix, state):
    return {prefix + key: value for key, value in state.items()}


class AttributeDict(dict):
    """As Lightning keeps a model's arguments."""


WRAPPERS = {
    "parallel": lambda state: under("module._orig_mod.", state),
    "timm": lambda state: {"state_dict": state, "args": Namespace(lr=0.1)},
    "tutorial": lambda state: {
        "model_state_dict": state,
        "optimizer_state_dict": {"state": {0: {"exp_avg": torch.ones(2, 96)}}},
        "best": np.float64(0.9),
        "history": defaultdict(list, loss=[np.ones(2)]),
    },
    "lightning": lambda state: {
        "state_dict": under("model.", state) | {"criterion.weight": torch.ones(2)},
        "hyper_parameters": AttributeDict(data=PurePosixPath("/data"), loss=nn.NLLLoss),
    },
    "averaged": lambda state: {"model": {k: 0 * t for k, t in state.items()}, "ema": state},
    "head apart": lambda state: {
        "encoder": {k: t for k, t in state.items() if not k.startswith("fc.")},
        "classifier": {"weight": state["fc.weight"], "bias": state["fc.bias"]},
    },
}


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_a_wrapped_checkpoint(tmp_path, wrapper):
    own = resnet()
    torch.save(WRAPPERS[wrapper](own.state_dict()), tmp_path / "last.ckpt")
    torch.testing.assert_close(answers(checkpoint=tmp_path), own(IMAGES).softmax(1))


@pytest.mark.parametrize(
    ("layers", "settings"),
    [
        (lambda: [nn.Dropout(), nn.Linear(96, 2, bias=False)], {}),
        (lambda: [nn.Linear(96, 96), nn.ReLU(), nn.Dropout(), nn.Linear(96, 2)], {}),
        (lambda: [nn.Linear(96, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, 2)], {}),
        (lambda: [nn.Linear(96, 8), nn.ReLU(), nn.BatchNorm1d(8), nn.Linear(8, 2)], {}),
        (lambda: [nn.Linear(96, 8), nn.Linear(8, 2)], {}),
        (
            lambda: [nn.LayerNorm(96), nn.Linear(96, 8), nn.GELU(), nn.Linear(8, 2)],
            {"activation": "gelu"},
        ),
    ],
)
def test_a_head_of_several_layers(tmp_path, layers, settings):
    own = resnet(nn.Sequential(*layers()))
    safetensors.torch.save_file(own.state_dict(), tmp_path / "model.safetensors")
    torch.testing.assert_close(answers(checkpoint=tmp_path, **settings), own(IMAGES).softmax(1))


def test_one_logit_from_grey_images(tmp_path):
    own = timm.create_model("test_resnet", num_classes=1, in_chans=1).eval()
    torch.save(own.state_dict(), tmp_path / "own.pt")
    expected = own(IMAGES.mean(1, keepdim=True)).sigmoid()
    torch.testing.assert_close(answers(checkpoint=tmp_path)[:, 1:], expected)


@pytest.mark.parametrize(("head", "settings"), [(nn.Identity(), {}), (None, {"keep_head": False})])
def test_weights_without_a_head_get_the_usual_taps(tmp_path, head, settings):
    own = resnet(head)
    torch.save(own.state_dict(), tmp_path / "own.pt")
    site, found = at_site(backbone="test_resnet", checkpoint=tmp_path, **settings)
    maps = own.forward_intermediates(IMAGES, 2, intermediates_only=True)
    assert found is None
    torch.testing.assert_close(site(IMAGES), torch.cat([m.mean((2, 3)) for m in maps], 1))


@pytest.mark.parametrize(
    ("content", "settings", "cause"),
    [
        (lambda own: own, {}, "not a plain state dict"),
        (nn.Module.state_dict, {"classes": ()}, 'head "fc" has 2 outputs'),
        (nn.Module.state_dict, {"backbone": "test_vit"}, 'lacks .* such as "cls_token"'),
        (lambda _: resnet(layers=[1, 2, 1, 1]).state_dict(), {}, 'lacks, such as "layer2.1'),
        (lambda own: own.state_dict() | {"fc.weight": torch.ones(2, 5)}, {}, "reads 5 features"),
        (lambda own: own.state_dict() | {"bn1.bias": own.bn1.bias / 0}, {}, "not finite"),
        (lambda own: own.state_dict() | {"second.weight": own.fc.weight}, {}, 'where "fc" belongs'),
        (lambda own: own.state_dict() | {"reg_token": torch.ones(1, 4, 8)}, {}, "reg_token"),
        (b"version https://git-lfs.github.com/spec/v1", {}, "Git LFS"),
        (b"PK\3\4", {}, "cut short"),
        (b"", {}, "cut short"),
    ],
)
def test_a_refusal_names_the_cause(tmp_path, content, settings, cause):
    path = tmp_path / "own.pt"
    torch.save(content(resnet()), path) if callable(content) else path.write_bytes(content)
    with pytest.raises(TadaError, match=cause):
        answers(checkpoint=path, **settings)


def test_a_timm_folder_with_arguments_from_a_config(tmp_path):
    arguments = {"img_size": 32, "init_values": 1e-5, "qk_norm": True, "act_layer": nn.SiLU}
    arguments |= {"mlp_layer": timm.layers.SwiGLUPacked, "reg_tokens": 4}
    own = trained(timm.create_model("test_vit", num_classes=2, **arguments))
    (folder := tmp_path / "secret" / "uni").mkdir(parents=True)
    torch.save(own.state_dict(), folder / "pytorch_model.bin")
    steps = {"input_size": [3, 32, 32], "mean": [0.7] * 3, "std": [0.2] * 3, "classifier": "head"}
    config = {"architecture": "test_vit", "num_classes": 2, "label_names": ["a", "b"]}
    config["model_args"] = {"reg_tokens": 4, "img_size": 32}
    (folder / "config.json").write_text(json.dumps(config | {"pretrained_cfg": steps}))
    (tmp_path / "config.yaml").write_text(
        "model:\n  backbone: local-dir:secret/uni\n"
        "  arguments: {init_values: 1e-5, qk_norm: True, act_layer: SiLU, mlp_layer: SwiGLUPacked}"
    )
    recipe = load_settings(Recipe, tmp_path / "config.yaml")
    site, head = at_site(**dict(recipe.model))
    assert head is None and site.spec.taps == (2, 3)
    assert (site.preprocessing.size, site.preprocessing.mean[0]) == (32, 0.7)
    assert "secret" not in site.spec.model_dump_json() + recipe.for_sites().model_dump_json()
    found = answers(**dict(recipe.model) | {"classes": ("a", "b")})
    torch.testing.assert_close(found, own(IMAGES).softmax(1))
    with pytest.raises(TadaError, match="in the order a, b"):
        answers(**dict(recipe.model) | {"classes": ("b", "a")})


@pytest.mark.parametrize("name", ["eva02_tiny_patch14_224", "vit_small_patch16_dinov3"])
def test_an_eva_gives_its_class_token_and_loses_no_pixels(name):
    small = {"embed_dim": 24, "num_heads": 2, "depth": 6}
    site, _ = at_site(backbone=name, pretrained=False, arguments=small, size=None)
    assert site.spec.taps == (2, 3) and site.width == 4 * 24
    assert site.preprocessing.size == (168 if "patch14" in name else 160)
    released = site.spec.model_copy(update={"options": {}})
    weights = {name: tensor.numpy() for name, tensor in site.model.state_dict().items()}
    assert load_encoder(released, weights, "cpu").width == 2 * 24


def test_a_torchvision_checkpoint(tmp_path):
    own = trained(torchvision.models.mobilenet_v3_small(num_classes=2))
    torch.save(own.state_dict(), tmp_path / "own.pt")
    settings = {"backbone": "torchvision:mobilenet_v3_small", "checkpoint": tmp_path, "size": 64}
    site, head = at_site(**settings, classes=("a", "b"))
    assert site.spec.layers == ("features.3", "features.8")
    found = nn.functional.linear(site(IMAGES), **head)
    torch.testing.assert_close(found.softmax(1), own(IMAGES).softmax(1))


def test_a_fine_tuned_transformers_folder(tmp_path):
    import transformers

    sizes = {"hidden_size": 16, "num_hidden_layers": 6, "num_attention_heads": 2}
    config = transformers.Dinov2Config(**sizes, patch_size=8, image_size=32, num_labels=2)
    own = trained(transformers.Dinov2ForImageClassification(config))
    own.save_pretrained(tmp_path)
    found = answers(backbone="transformers:facebook/dinov2-small", checkpoint=tmp_path)
    torch.testing.assert_close(found, own(IMAGES).logits.softmax(1))
    site, _ = at_site(backbone=f"transformers:{tmp_path}", classes=("a", "b"))
    assert len(site.blocks()) == 1 + 6 and "classifier" not in str(site.blocks())

    config = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | {"auto_map": {"AutoModel": "x.Y"}}))
    with pytest.raises(TadaError, match="runs no remote code"):
        answers(backbone=f"transformers:{tmp_path}")


def test_dinov2_from_the_hub():
    import transformers

    try:
        own = transformers.AutoModel.from_pretrained("facebook/dinov2-small")
    except OSError:
        pytest.skip("needs huggingface.co")
    site, _ = at_site(backbone="transformers:facebook/dinov2-small", size=None)
    assert site.preprocessing.size == 224 and site.spec.layers[1].endswith(".8")
    image = nn.functional.interpolate(IMAGES[:1], 224)
    output = own(image, output_hidden_states=True)
    ninth = nn.functional.layer_norm(output.hidden_states[9], [384])
    expected = torch.cat([ninth[:, 0], ninth[:, 1:].mean(1), output.pooler_output], 1)
    torch.testing.assert_close(site(image)[:, 2 * 384 :], expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("loader", "backbone", "arguments"),
    [
        ("timm", "local-dir:model", {}),
        ("timm", "test_vit", {"checkpoint_path": "weights.pt"}),
        ("transformers", "", {"model_type": "vit", "auto_map": {}}),
        ("transformers", "", {"model_type": "vit", "_attn_implementation": "eager"}),
        ("transformers", "", {"model_type": "timm_wrapper"}),
    ],
)
def test_a_package_cannot_have_a_site_fetch_anything(loader, backbone, arguments):
    steps = {"size": 32, "mean": (0, 0, 0), "std": (1, 1, 1), "source_size": 32}
    spec = EncoderSpec(loader=loader, backbone=backbone, arguments=arguments, preprocessing=steps)
    with pytest.raises(TadaError, match=r"not a timm model|no argument|no setting|no plain"):
        load_encoder(spec, {}, "cpu")
