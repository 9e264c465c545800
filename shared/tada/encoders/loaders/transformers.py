"""Vision models of Hugging Face's transformers, as ``transformers:NAME-OR-FOLDER``."""

import inspect
import json
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from tada.encoders.encoder import Encoder
from tada.encoders.spec import EncoderSpec
from tada.encoders.trained_head import holds_head
from tada.recipe import ModelSettings
from tada.runtime.errors import TadaError
from tada.runtime.extras import require

_NOT_ARCHITECTURE = ("_", "transformers_version", "architectures", "dtype", "id2label", "label2id")


class TransformersEncoder(Encoder):
    """Its ``arguments`` are the model's config. With ``num_labels``, it has its classifier."""

    reads_middle_layers = True

    @classmethod
    def build(cls, spec: EncoderSpec, *, pretrained: bool) -> nn.Module:
        library, config = _library(), _config(spec.arguments)
        classifies = "num_labels" in spec.arguments
        auto = library.AutoModelForImageClassification if classifies else library.AutoModel
        if pretrained:
            model, loading = auto.from_pretrained(
                _place(spec.backbone),
                config=config,
                dtype=torch.float32,
                trust_remote_code=False,
                output_loading_info=True,
            )
        else:
            model, loading = auto.from_config(config, trust_remote_code=False), {}
        if hasattr(getattr(model, "pooler", None), "dense"):  # A ViT's, which nobody trains.
            model.pooler = None
        if missing := sorted(model.state_dict().keys() & set(loading.get("missing_keys", ()))):
            raise TadaError(f'model.backbone: the weights of {spec.backbone} lack "{missing[0]}".')
        return model

    @classmethod
    def settled(cls, settings: ModelSettings) -> ModelSettings:
        """A checkpoint that ``save_pretrained`` wrote is read as transformers reads it."""
        folder = settings.checkpoint
        if folder and (folder / "config.json").exists():
            backbone = f"transformers:{folder}"
            return settings.model_copy(update={"backbone": backbone, "checkpoint": None})
        return settings

    @classmethod
    def specify(cls, loader: str, settings: ModelSettings, source_size: int | None) -> EncoderSpec:
        place = _place(settings.backbone)
        given, steps = _json(place, "config.json"), _json(place, "preprocessor_config.json")
        if "auto_map" in given:
            raise TadaError(
                f"model.backbone: {place} comes with code of its own, and TADA runs no remote "
                "code. Install that code as a plug-in: see docs/models.md."
            )
        if "model_type" not in given:
            raise TadaError(
                f"model.backbone: {place} has no config.json of transformers. For a model in "
                "timm's format, write hf-hub: or local-dir: before it."
            )
        whole = _library().AutoConfig.from_pretrained(place, trust_remote_code=False)
        config = getattr(whole, "vision_config", whole)
        known = _known_keys(config.model_type)
        arguments = {
            k: v for k, v in json.loads(config.to_json_string(False)).items() if k in known
        }
        classifies = "".join(whole.architectures or ()).endswith("ForImageClassification")
        labels = [label for _, label in sorted(whole.id2label.items())] if classifies else []
        if not settings.checkpoint and holds_head(settings, len(labels), labels):
            arguments["num_labels"] = len(labels)
        usual = {"size": _size(steps) or getattr(config, "image_size", 224)}
        if steps.get("do_normalize", True):
            usual |= {key: steps.get(f"image_{key}", cls.usual[key]) for key in ("mean", "std")}
        else:
            usual |= {"mean": (0, 0, 0), "std": (1, 1, 1)}
        spec = cls.describe(loader, settings, source_size, usual)
        return spec.model_copy(update={"arguments": arguments | settings.arguments})

    @classmethod
    def downloaded(cls, settings: ModelSettings) -> Path | None:
        place = _place(settings.backbone)
        return Path(_library().utils.cached_file(place, "config.json")).parent

    @property
    def has_classifier(self) -> bool:
        return "num_labels" in self.spec.arguments

    def pooled(self, images: Tensor) -> Tensor:
        key, trained = "interpolate_pos_encoding", getattr(self.model.config, "image_size", None)
        takes = key in inspect.signature(self.model.forward).parameters
        resized = {key: True} if takes and trained != self.preprocessing.size else {}
        output = self.model(pixel_values=images, return_dict=True, **resized)
        for name in ("logits", "pooler_output"):
            if name in output:
                return output[name].flatten(1)
        return output.last_hidden_state[:, 0]


def _library() -> Any:
    library = require("transformers", extra="transformers")
    library.logging.set_verbosity_error()
    library.logging.disable_progress_bar()
    return library


def _place(backbone: str) -> str:
    return backbone.partition(":")[2]


def _json(place: str, name: str) -> dict[str, Any]:
    path = _library().utils.cached_file(place, name, _raise_exceptions_for_missing_entries=False)
    return json.loads(Path(path).read_bytes()) if path else {}


def _size(steps: dict[str, Any]) -> int | None:
    cropped = steps.get("do_center_crop", True) and steps.get("crop_size")
    size = cropped or steps.get("size")
    return size.get("height") or size.get("shortest_edge") if isinstance(size, dict) else size


def _known_keys(model_type: str) -> set[str]:
    """The keys that describe an architecture. Others could name code, kernels or files to fetch."""
    configs = _library().CONFIG_MAPPING
    if model_type not in configs or "timm" in model_type or configs[model_type].sub_configs:
        raise TadaError(f'"{model_type}" is no plain vision model of the installed transformers.')
    keys = {key for key in configs[model_type]().to_dict() if "backbone" not in key}
    return {key for key in keys if not key.startswith(_NOT_ARCHITECTURE)} | {"num_labels"}


def _config(arguments: dict[str, Any]) -> Any:
    model_type = str(arguments.get("model_type"))
    if unknown := sorted(arguments.keys() - _known_keys(model_type)):
        raise TadaError(f'model.arguments: a {model_type} model has no setting "{unknown[0]}".')
    return _library().AutoConfig.for_model(**arguments)


ENCODER = TransformersEncoder
