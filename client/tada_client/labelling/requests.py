"""What the labelling page can ask of its server."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from tada_client.labelling.audit import LARGEST_SAMPLE

Unknown = Literal["ask", "make", "restore"]
"""What to do with a label that is no class: ask, make it one, or only put it back as it was."""


class _Message(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Change(_Message):
    """Give ``image`` the ``label``, if it still has the one that it ``was`` shown with."""

    image: int
    was: str = ""
    label: str = ""


class Show(_Message):
    """A queue's next images, unless ``images`` names others. The rest choose among labelled ones.

    Attributes:
        only: A class.
        disputed: Only the labels that the model disagrees with.
    """

    queue: Literal["suggested", "groups", "review", "audit", "labelled"] = "suggested"
    images: list[int] = []
    search: str = ""
    only: str = ""
    disputed: bool = False
    page: int = Field(default=0, ge=0)


class Request(_Message):
    """Something to do, if anything, and what to show afterwards.

    Attributes:
        tab: A random number, which tells this browser tab from others.
        settle: A label as it was typed into ``labels.csv``, and the class that it means.
        draw: The size of the audit sample to draw.
    """

    tab: str = Field(default="0", pattern="^[0-9]{1,20}$")
    show: Show = Show()
    changes: list[Change] = []
    unknown: Unknown = "ask"
    skip: list[int] = []
    unskip: list[int] | Literal["all"] = []
    settle: tuple[str, str] | None = None
    draw: int = Field(default=0, ge=0, le=LARGEST_SAMPLE)
