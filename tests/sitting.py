"""A site of synthetic tiles for the labelling page, with a model that needs no network."""

import shutil
from contextlib import contextmanager
from threading import Thread

import numpy as np

from tada.data import read_samples, synthetic
from tada.data.loading import load_image
from tada.scores.predictions import Predictions
from tada_client.config import SiteConfig
from tada_client.labelling.server import LabelServer
from tada_client.labelling.session import Session


class Tiles:
    """12 unlabelled tiles of each class, two to a patient. Their features are their mean colours.

    The model has never seen the new class, and flags its tiles.
    """

    def __init__(self, folder):
        written = synthetic.write_folder(folder, dict.fromkeys(synthetic.CLASSES, 12), labelled=0)
        self.truth = {path.relative_to(folder).as_posix(): label for path, label in written.items()}
        self.patient = {name: f"P{index // 2:02}" for index, name in enumerate(self.truth)}
        self.folder, self.config = folder, SiteConfig(name="north", data=folder / "table.csv")
        rows = (f"{name},,{patient}\n" for name, patient in self.patient.items())
        self.config.data.write_text("path,label,patient\n" + "".join(rows))
        self.colours = np.array([np.mean(load_image(s), axis=(0, 1)) for s in self.read(None)])

    def of(self, label):
        return [name for name in self.truth if self.truth[name] == label]

    def read(self, site, **options):
        """The samples, as a run at the site reads them."""
        return read_samples(self.config, known=synthetic.SOURCE_CLASSES, site=site, **options)

    def session(self, site, classes=synthetic.SOURCE_CLASSES):
        right = np.array([[label == name for name in classes] for label in self.truth.values()])
        new = np.array([label == synthetic.NEW_CLASS for label in self.truth.values()])
        guess = (right + 0.1) / (right + 0.1).sum(axis=1, keepdims=True)
        predictions = Predictions(tuple(classes), guess, new * 1.0, new, new)
        samples, features = self.read(site, edited=False), self.colours - self.colours.mean(axis=0)
        return Session(site, self.config, samples, features, predictions, synthetic.SOURCE_CLASSES)

    @contextmanager
    def serving(self, site, *arguments):
        with LabelServer(self.session(site, *arguments)) as server:
            Thread(target=server.serve_forever, args=(0.01,)).start()
            try:
                yield server
            finally:
                server.shutdown()

    @contextmanager
    def changing(self, name):
        """Yield the path of a file of the site's data, which is put back afterwards."""
        kept = shutil.copy(self.folder / name, self.folder / "kept")
        try:
            yield self.folder / name
        finally:
            shutil.move(kept, self.folder / name)
