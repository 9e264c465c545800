"""A site's privacy settings, and how a coordinator may tighten them."""

from typing import Annotated, Literal, get_args

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from tada.runtime.settings import Settings

Scores = Literal["none", "summed", "per-site"]


class Privacy(Settings):
    masking: bool = True
    """Send updates only under secure aggregation."""
    min_sites: PositiveInt = 3
    """The fewest sites in a sum that this site joins."""
    colluding_sites: NonNegativeInt = 1
    """How many sites may side with the coordinator, and still not unmask another."""
    min_patients: PositiveInt = 5
    """Anything that rests on fewer patients stays at the site."""
    max_norm: PositiveFloat = 250
    """The bound on the L2 norm of each row of an update."""
    private_classes: tuple[str, ...] = ()
    """Classes whose name, labelled images and scores stay at the site."""
    scores: Scores = "summed"
    """Whether test scores leave: never, inside the masked sum, or also as this site's own."""
    epsilon: Annotated[float, Field(ge=0.01, le=100)] | None = None
    """The budget of differential privacy per patient, over all runs. None switches it off."""
    delta: Annotated[float, Field(ge=1e-12, le=0.01)] = 1e-5
    one_image_per_patient: bool = False
    """Declares that images without a patient id all come from different patients."""

    def tightened(self, demand: "Privacy") -> "Privacy":
        """The stricter of these settings and those that ``demand`` sets explicitly."""
        asked = self.model_copy(update=demand.model_dump(exclude_unset=True))
        budgets = [epsilon for epsilon in (self.epsilon, asked.epsilon) if epsilon]
        return Privacy(
            masking=self.masking or asked.masking,
            min_sites=max(self.min_sites, asked.min_sites),
            colluding_sites=max(self.colluding_sites, asked.colluding_sites),
            min_patients=max(self.min_patients, asked.min_patients),
            max_norm=min(self.max_norm, asked.max_norm),
            private_classes=tuple(dict.fromkeys(self.private_classes + asked.private_classes)),
            scores=min(self.scores, asked.scores, key=get_args(Scores).index),
            epsilon=min(budgets, default=None),
            delta=min(self.delta, asked.delta),
            one_image_per_patient=self.one_image_per_patient,
        )
