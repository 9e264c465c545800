"""``tada-client check``."""

from tada.runtime.console import console
from tada.runtime.errors import TadaError
from tada_client.commands.options import SiteOption


def check(site: SiteOption) -> None:
    """Say what would stop a run, and draw what the model will see. Sends nothing of the data."""
    from tada.federation.trust.identity import CERTIFICATE
    from tada_client.site.folder import Site

    opened = Site(site)  # A fault in the config comes before the libraries that draw.
    from tada_client.checking.preflight import Grade, examine

    failed = []
    for topic, grade, text in examine(opened):
        console.print(f"{grade:<8} {topic:<12} " + text.replace("\n", "\n" + " " * 22))
        if grade is Grade.FAILED:
            failed.append(topic)
    if failed:
        raise TadaError(f"The site is not ready. Mend: {', '.join(dict.fromkeys(failed))}.")
    if (site.parent / CERTIFICATE).exists():
        console.print(f"The site is ready: tada-client --site {site}")
    else:
        console.print("Until it has joined, the site can only adapt alone: tada-client adapt")
