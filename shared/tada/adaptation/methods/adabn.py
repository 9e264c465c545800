"""AdaBN (Li et al., 2016), a baseline: each site gives BatchNorm its own statistics."""

from tada.adaptation.image_site import ImageSite
from tada.adaptation.method import Candidate, Method, MethodState
from tada.adaptation.normalisation import batch_norms, estimate_statistics
from tada.encoders.encoder import Encoder
from tada.runtime.errors import TadaError


class AdaBN(Method[ImageSite, MethodState]):
    federates = False

    def candidates(self, site: ImageSite, state: MethodState, rounds: int) -> list[Candidate]:
        encoder = site.source.copy_backbone()
        if not batch_norms(encoder):
            raise TadaError(
                f"`method: {self.recipe.method}` needs a model with BatchNorm, such as a ResNet, "
                f"and {encoder.spec.backbone} has none."
            )
        self.train(site, encoder)
        estimate_statistics(site, encoder, self.recipe.seed)
        weights = site.source_weights | site.source.changes(encoder)
        reason = "The method adapts the normalisation layers to the site's images."
        return [Candidate("adapted", MethodState.unlabelled(weights), reason)]

    def train(self, site: ImageSite, encoder: Encoder) -> None:
        """What happens to the encoder before its statistics are estimated."""


METHOD = AdaBN
