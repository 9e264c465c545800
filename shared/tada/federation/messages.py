"""Every message of a run. The coordinator sends requests; a site only ever replies.

No reply has a field for free text, except for the class names that a site chooses to share.
"""

from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, PositiveInt, field_serializer

from tada.adaptation.state import NoisySums, State
from tada.federation.ending import Ending
from tada.federation.privacy.settings import Privacy
from tada.federation.vectors import MAX_SITES, MAX_VALUE
from tada.recipe import StoredRecipe

MAX_CLASSES = 1000
MAX_CLASS_NAME = 200

ClassName = Annotated[str, Field(min_length=1, max_length=MAX_CLASS_NAME)]
Classes = Annotated[tuple[ClassName, ...], Field(max_length=MAX_CLASSES)]
Digest = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
Key = Annotated[bytes, Field(min_length=32, max_length=32)]
Share = Annotated[bytes, Field(min_length=16, max_length=16)]
Small = Annotated[bytes, Field(max_length=128)]


class Message(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        arbitrary_types_allowed=True,
        ser_json_bytes="base64",
        val_json_bytes="base64",
    )


class WithArrays(Message):
    arrays: dict[str, np.ndarray] = Field(default={}, exclude=True, repr=False)


class Request(Message):
    run: Digest
    """A random name of the run."""


class Reply(Message):
    pass


class Plan(Request):
    """What stays fixed for a run. A site pins it. Answer: :class:`Done`."""

    recipe: StoredRecipe
    privacy: Privacy
    roster: Annotated[tuple[str, ...], Field(max_length=MAX_SITES)]
    package: Digest
    signature: bytes
    classes: Classes = ()
    """The new classes that the coordinator publishes, which a site need not list itself."""

    @field_serializer("privacy")
    def _only_what_is_demanded(self, privacy: Privacy) -> dict[str, Any]:
        return privacy.model_dump(mode="json", exclude_unset=True)


class PackageFile(Request, WithArrays):
    """The source package, as the bytes in the array ``file``. Answer: :class:`Done`."""


class Hello(Request):
    """Answer: :class:`Names`."""


class Terms(Message):
    """What the sites' answers to :class:`Hello` settle. A site pins it."""

    classes: Classes
    noisy: bool
    """Some site asks for differential privacy, so every site sends sums over patients."""
    lone: Classes = ()
    """The new classes that only one site named."""

    def state(self, arrays: dict[str, np.ndarray]) -> State:
        return (NoisySums if self.noisy else State)(self.classes, arrays)


class Embed(Request):
    """Answer: :class:`Done`, once the site's images are embedded."""

    terms: Terms


class WithState(Request, WithArrays):
    terms: Terms

    @property
    def state(self) -> State:
        return self.terms.state(self.arrays)


class Round(WithState):
    """Train from this state. The round after the last asks only for scores.

    Answer: :class:`Advert`, or :class:`Vector` where the round is not masked.
    """

    round: PositiveInt
    masked: bool


class Advert(Reply):
    """A site's keys for one attempt at a sum, signed together with the model that it got."""

    share_key: Key
    mask_key: Key
    threshold: Annotated[int, Field(ge=1, le=MAX_SITES)]
    min_sites: PositiveInt
    scored: bool
    """Whether the site has test scores that it releases only in a sum with so many sites'."""
    signature: Small


class Peers(Request):
    """Answer: :class:`Boxes`."""

    adverts: dict[str, Advert]


class Boxes(Reply):
    """Shares of the site's two secrets, encrypted for each peer."""

    boxes: dict[str, Small]


class Mask(Request):
    """The boxes addressed to one site, by sender. Answer: :class:`Vector`."""

    boxes: dict[str, Small]


class Vector(Reply, WithArrays):
    """The array ``vector``: the site's contribution to the sum."""

    masked: bool
    own_scores: list[list[Annotated[int, Field(ge=0, le=MAX_VALUE)]]] | None = None
    """The shared model's confusion counts at this site, if it releases them singly."""


class Survivors(Request):
    """The sites whose vectors arrived. Answer: :class:`Confirmation`."""

    sites: tuple[str, ...]


class Confirmation(Reply):
    signature: Small


class Unmask(Request):
    """Answer: :class:`Shares`."""

    signatures: dict[str, Small]


class Shares(Reply):
    """For each peer one share: of its own mask if it survived, else of its pairwise masks."""

    shares: dict[str, Share]


class Finish(WithState):
    """Make the site's own model from this state. Answer: :class:`Done`."""

    ending: Ending


class FinishAlone(Request):
    """No round succeeded, so make the site's model from its own data. Answer: :class:`Done`."""

    ending: Ending


class Close(Request):
    """The run is over. Answer: :class:`Done`."""


class Done(Reply):
    pass


class Names(Reply):
    """The new classes that a site shares, if it will join sums at all."""

    classes: Classes
    noisy: bool
    """Whether its updates carry the noise of differential privacy."""


Supply = Literal["plan", "package", "terms", "model"]


class Missing(Reply):
    """The site is behind, and needs this before it can answer."""

    what: Supply


Reason = Literal[
    "peers",
    "roster",
    "masking",
    "noise",
    "policy",
    "patients",
    "budget",
    "values",
    "interrupted",
    "repeat",
    "refused",
]
REASONS: dict[Reason, str] = {
    "peers": "its policy asks for more sites",
    "roster": "it is not on the roster of this run",
    "masking": "its policy allows only masked sums",
    "noise": "it asks for differential privacy, and the run began without",
    "policy": "its policy or its data changed after it had computed this round",
    "patients": "it has too few patients whose images are readable and may be shared",
    "budget": "its privacy budget is spent",
    "values": "its update is not finite, or too large to add",
    "interrupted": "it was restarted during the sum",
    "repeat": "this model was already summed over other sites",
    "refused": "the request could have exposed a site's vector",
}


class Declined(Reply):
    """The site works, and takes no part in this step."""

    reason: Reason


Cause = Literal["version", "roster", "run", "package", "error"]
CAUSES: dict[Cause, str] = {
    "version": "it runs another release of TADA",
    "roster": "it has not approved the changed roster (`tada-client roster`)",
    "run": "it has not agreed to a further run (`tada-client consent`)",
    "package": "it refused the package's signature",
    "error": "it met an error, which its own log explains",
}

AWAITING_A_PERSON: tuple[Cause, ...] = ("roster", "run")
"""With these causes the site stays connected, and joins once its operator has agreed."""


class Failed(Reply):
    """The site cannot go on until someone mends it. The error's text stays at the site."""

    cause: Cause
