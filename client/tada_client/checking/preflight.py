"""What ``tada-client check`` looks at, in the order in which a run would meet it."""

import shutil
import socket
import tempfile
from collections.abc import Callable, Iterator
from enum import StrEnum
from pathlib import Path

import httpx

from tada.adaptation.task import survey_for, task_for
from tada.data.feature_files import is_feature_file
from tada.data.kinds import CONTACT_SHEET
from tada.federation.trust import Identity
from tada.federation.trust.identity import CERTIFICATE, KEY, not_joined
from tada.package.file import Package
from tada.runtime.errors import TadaError
from tada.runtime.wording import counted
from tada_client.checking.contact_sheet import USUAL_SCALE, write_contact_sheet
from tada_client.outgoing.class_names import listed_classes, sharing_notice, unlisted_notice
from tada_client.outgoing.policy import UNLISTED, Policy, missing_images
from tada_client.rounds.membership import Membership
from tada_client.site.folder import Site
from tada_client.transport.link import CLOCK_LAG, CLOCK_LEAD, Link, clock_error, renewal_notice

MIN_FREE_GB = 1
SHOWN_IMAGES = 10


class Grade(StrEnum):
    OK = "ok"
    WARNING = "warning"
    FAILED = "FAILED"
    SKIPPED = "skipped"


Verdicts = Iterator[tuple[Grade, str]]


def examine(site: Site) -> Iterator[tuple[str, Grade, str]]:
    """Topic, grade and explanation. Each of the last four topics needs the one before it."""
    for topic, check in [
        ("data", _data),
        ("weights", _weights),
        ("device", _device),
        ("disk", _disk),
    ]:
        yield from _graded(topic, check, site)
    if not (site.folder / CERTIFICATE).exists():
        yield "certificate", Grade.WARNING, not_joined(site.folder)
        return
    blocker = None
    for topic, check in [
        ("certificate", _certificate),
        ("name lookup", _name_lookup),
        ("connection", _connection),
        ("clock", _clock),
    ]:
        if blocker:
            yield topic, Grade.SKIPPED, f"Needs the {blocker}."
            continue
        for finding in _graded(topic, check, site):
            blocker = topic if finding[1] is Grade.FAILED else blocker
            yield finding


def _graded(
    topic: str, check: Callable[[Site], Verdicts], site: Site
) -> Iterator[tuple[str, Grade, str]]:
    try:
        for grade, text in check(site):
            yield topic, grade, text
    except (TadaError, OSError, httpx.HTTPError) as error:
        yield topic, Grade.FAILED, str(error)


def _data(site: Site) -> Verdicts:
    plan, privacy = Membership.load(site.folder).plan, site.config.privacy
    package = site.package_path(plan.package) if plan else None
    loaded = Package.load(package) if package and package.exists() else None
    known = loaded.taxonomy.known if loaded else ()
    task = plan.recipe.task if plan else None
    masks = task and task_for(task).masks
    found = survey_for(task, site.config, known=known, site=site.folder, decode=True)
    yield Grade.OK, "\n".join(found.lines())
    sheet = site.folder / CONTACT_SHEET
    scale = loaded.preprocessing.scale if loaded else USUAL_SCALE
    untiled = []
    if not is_feature_file(found.samples[0].path):
        untiled = write_contact_sheet(sheet, found, site.config, scale)
        yield Grade.OK, f"Look at {sheet}: it shows what the model will see."
    for warning in found.warnings + untiled:
        yield Grade.WARNING, warning
    if privacy.epsilon and (masks or any(sample.masks for sample in found.samples)):
        yield (
            Grade.FAILED,
            "Differential privacy is not available for nuclei. Unset privacy.epsilon.",
        )
    if found.unreadable:
        head = (
            f"{len(found.unreadable):,} of {counted(len(found.samples), 'image')} cannot be read."
        )
        remedy = "Mend or remove them. A run leaves them out."
        yield Grade.FAILED, "\n".join([head, *found.unreadable[:SHOWN_IMAGES], remedy])
    published = plan.classes if plan else ()
    allowed = (*known, *published) if known else None
    for notice in unlisted_notice(site.config, found.samples, allowed):
        yield Grade.WARNING, notice
    if not known:  # Any label may yet turn out to be one of the source's classes.
        published += tuple(label for sample in found.samples for label in sample.labels)
    listed = listed_classes(site.config, published)
    policy = Policy(privacy, found.samples, known, listed, missing_images(found.samples))
    for name, reason in policy.withheld_classes().items():
        if reason != UNLISTED:
            yield (
                Grade.WARNING,
                f'The labels of "{name}" will train only this site\'s model: {reason}.',
            )
    if not (privacy.epsilon or policy.has_enough_patients()):
        yield Grade.WARNING, f"With under {privacy.min_patients} patients, the site shares nothing."
    shared = policy.names()[0] if known else None
    for notice in sharing_notice(site.config, shared):
        yield Grade.OK, notice


def _weights(site: Site) -> Verdicts:
    """Nothing is said of the usual package, which holds its own."""
    from tada.encoders.checkpoint import read_tensors
    from tada.package.own_weights import verified_weights

    plan, copy = Membership.load(site.folder).plan, site.config.weights
    if plan and (path := site.package_path(plan.package)).exists():
        package = Package.load(path)
        if package.info.named_weights and (copy or not package.is_whole):
            count = counted(len(verified_weights(package, copy)), "tensor")
            yield Grade.OK, f"{copy} is the source's {package.info.backbone}, in all {count}"
    elif copy:
        count = counted(len(read_tensors(copy)), "tensor")
        yield Grade.WARNING, f"{copy} holds {count}. They can be verified once the package is here."


def _device(site: Site) -> Verdicts:
    from tada.encoders.device import passed_over, pick_arithmetic, pick_device

    name = site.config.device
    device, arithmetic = pick_device(name), pick_arithmetic(name, tried=True)
    for fault in passed_over() if name.lower() == "auto" else ():
        yield Grade.WARNING, fault
    yield Grade.OK, f"{device}, with {arithmetic}" if arithmetic else str(device)


def _disk(site: Site) -> Verdicts:
    for folder in (site.folder, site.config.cache):
        try:
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
        except OSError as error:
            raise TadaError(
                f"Cannot write to {folder}: {error.strerror}. Give it to the user who runs TADA."
            ) from error
        free = shutil.disk_usage(folder).free / 1e9
        if free < MIN_FREE_GB:
            raise TadaError(
                f"{folder} has {free:.2f} GB free. A run needs at least {MIN_FREE_GB} GB for the "
                "package and the cache. Make room, or set `cache` to another disk."
            )
        yield Grade.OK, f"{free:,.0f} GB free for {folder}"


def _certificate(site: Site) -> Verdicts:
    identity = Identity.load(site.folder)
    if identity.member.expired:
        raise TadaError(f"The {renewal_notice(identity)}")
    if identity.member.expires_soon:
        yield Grade.WARNING, f"The {renewal_notice(identity)}"
    yield (
        Grade.OK,
        f"{identity.name}, {identity.member.expiry}\n"
        f"Site fingerprint:        {identity.member.fingerprint}\n"
        f"Federation fingerprint:  {identity.authority.fingerprint}",
    )
    if _is_exposed(key := site.folder / KEY):
        yield Grade.WARNING, f"Other users can read {key}. Set its mode to 600."


def _is_exposed(path: Path) -> bool:
    return bool(path.stat().st_mode & 0o077)


def _name_lookup(site: Site) -> Verdicts:
    link = Link(site.folder, site.config.connection)
    host = link.proxy.host if link.proxy else link.host
    try:
        found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except socket.gaierror as error:
        raise TadaError(
            f"Cannot look up {host}: {error.strerror}. Check the name and DNS. Where only a proxy "
            "can look up outside names, set `connection.proxy`."
        ) from error
    role = "The proxy" if link.proxy else "The coordinator"
    yield Grade.OK, f"{role} {host} is at {found[0][4][0]}"


def _connection(site: Site) -> Verdicts:
    link = Link(site.folder, site.config.connection)
    link.probe()
    yield Grade.OK, f"{link.address} proved who it is, accepts this site, and runs the same release"


def _clock(site: Site) -> Verdicts:
    lead = Link(site.folder, site.config.connection).probe()
    if not -CLOCK_LAG < lead < CLOCK_LEAD:
        raise clock_error(lead)
    yield Grade.OK, f"Within {abs(lead) + 1:.0f} s of the coordinator's"
