"""``tada-client serve``."""

from pathlib import Path
from typing import Annotated

import typer

from tada_client.commands.options import SiteOption, site_config
from tada_client.commands.predict import (
    CalibrationOption,
    ErrorOption,
    PositiveOption,
    SensitivityOption,
)


def serve(
    site: SiteOption,
    host: Annotated[str, typer.Option(help="The interface to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 8080,
    certificate: Annotated[
        Path | None, typer.Option(help="For HTTPS: a PEM certificate, with its key or --key.")
    ] = None,
    key: Annotated[Path | None, typer.Option(help="The certificate's PEM key.")] = None,
    plain_http: Annotated[
        bool, typer.Option("--plain-http", help="Leave loopback without HTTPS, behind a proxy.")
    ] = False,
    max_mb: Annotated[int, typer.Option(min=1, help="A larger file is refused.")] = 100,
    positive: PositiveOption = None,
    sensitivity: SensitivityOption = None,
    error: ErrorOption = None,
    calibration: CalibrationOption = None,
) -> None:
    """Answer HTTP requests for images and DICOM files with what `predict` gives."""
    from tada_client.site.other_data import settings_for

    config = site_config(site)
    other = settings_for(config, site.parent, calibration) if calibration else None
    from tada_client.predicting.thresholds import Targets
    from tada_client.serving import api, listening
    from tada_client.serving.service import Service

    targets = Targets(positive or (), sensitivity, error, other)
    listening.check_certificate(certificate, key)
    with listening.bound(host, port, protected=bool(certificate or plain_http)) as listener:
        service = Service(config, site.parent, targets)
        application = api.application(service, api.token_of(site.parent), max_mb * 10**6)
        listening.run(application, listener, site.parent / api.TOKEN, certificate, key)
