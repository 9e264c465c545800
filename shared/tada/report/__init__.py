"""``results.json`` and ``report.html``, for a site, a simulation and a coordinator."""
