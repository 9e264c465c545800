"""TENT (Wang et al., 2021), a baseline: AdaBN, with BatchNorm's scales and shifts trained to make
the predictions confident."""

import torch
from pydantic import PositiveFloat, PositiveInt

from tada.adaptation.image_site import ImageSite
from tada.adaptation.methods.adabn import AdaBN
from tada.adaptation.normalisation import batch_norms, batches
from tada.encoders.encoder import Encoder
from tada.equations.ucda import weighted_entropy
from tada.runtime.settings import Settings


class Tent(AdaBN):
    class Options(Settings):
        epochs: PositiveInt = 2
        learning_rate: PositiveFloat = 1e-3

    @torch.enable_grad()
    def train(self, site: ImageSite, encoder: Encoder) -> None:
        if (count := len(site.pool.samples)) < 2:
            return
        layers, source = batch_norms(encoder), site.source
        trained = [p.requires_grad_() for layer in layers for p in layer.train().parameters()]
        optimiser = torch.optim.Adam(trained, self.options.learning_rate)
        generator = torch.Generator().manual_seed(self.recipe.seed)
        for _ in range(self.options.epochs):
            for images in batches(site, generator, count):
                logits = source.source_logits(source.standardise(encoder(images)))
                optimiser.zero_grad()
                weighted_entropy(logits, torch.ones_like(logits[:, 0])).backward()
                optimiser.step()


METHOD = Tent
