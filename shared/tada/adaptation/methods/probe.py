"""A baseline: each site alone fits the source's head to its own labels."""

from tada.adaptation.method import Candidate, Method, MethodState
from tada.adaptation.site import Site


def probe(site: Site) -> MethodState:
    weights = site.head.fit(site.pool, site.source_weights)
    return MethodState(weights=weights, labelled=site.pool.labelled_classes)


class Probe(Method[Site, MethodState]):
    federates = False

    def candidates(self, site: Site, state: MethodState, rounds: int) -> list[Candidate]:
        if not site.pool.named.any():
            return []
        reason = "The method is a linear head on the site's own labels."
        return [Candidate("probe", probe(site), reason)]


METHOD = Probe
