"""A baseline: every site keeps the source's model."""

from tada.adaptation.method import Candidate, Method, MethodState
from tada.adaptation.site import Site


class SourceOnly(Method[Site, MethodState]):
    federates = False

    def candidates(self, site: Site, state: MethodState, rounds: int) -> list[Candidate]:
        return []


METHOD = SourceOnly
