"""The default method: one model of what differs at a site, fitted in three steps.

1. ``align``: the source's logits get the site's offset and scale, by TADA's matching of moments.
2. ``correct``: labels correct that head, by a Bayesian regression that trusts them with the shift.
3. ``self_train``: UCDA's self-training looks for the classes' clusters, which count if clean.

Sites share only each class's mean features, with noise. Offset, metric and head stay at the site.
docs/method.md gives the reasons.
"""

from tada.adaptation.methods.auto.method import Auto

METHOD = Auto
