import pytest
import yaml
from conftest import TINY
from end_to_end.rig import Rig

from tada.data.synthetic import write_scenario
from tada_sim.folders import lay_out
from tada_sim.scenario import load_scenario


@pytest.fixture(scope="session")
def make(tmp_path_factory):
    """Builds a federation of the first ``sites`` of four, on one package and one cache."""
    root = tmp_path_factory.mktemp("scenario")
    path = write_scenario(root, {**TINY, "cache": "cache"}, train=12, test=10, size=32)
    lay_out(load_scenario(path), root / "first")
    values = yaml.safe_load(path.read_text())
    values["prepared"] = "first/coordinator/package.safetensors"
    entries = [*values["sites"], values["sites"][0] | {"name": "site-4"}]

    def build(*overrides, sites=4, own=None, **settings):
        chosen = [entry | (own or {}).get(entry["name"], {}) for entry in entries[:sites]]
        path.write_text(yaml.safe_dump(values | {"sites": chosen}))
        return Rig(path, tmp_path_factory.mktemp("run"), *overrides, **settings)

    return build


@pytest.fixture(scope="session")
def undisturbed(make):
    rig = make(sites=3)
    rig.federate()
    return rig
