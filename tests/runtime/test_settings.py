import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tada.data.taxonomy import Taxonomy
from tada.recipe import TASKS, Recipe
from tada.runtime.errors import TadaError
from tada.runtime.files import Format, replacing
from tada.runtime.first_config import write_first_config
from tada.runtime.settings import _keys, load_settings, validate
from tada_client.config import SiteConfig
from tada_server.config import CoordinatorConfig
from tada_sim.scenario import Scenario

ROOT = Path(__file__).resolve().parents[2]


def load(tmp_path, text, *overrides):
    (tmp_path / "c.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_settings(Recipe, tmp_path / "c.yaml", overrides)


@pytest.mark.parametrize(
    ("text", "overrides", "message"),
    [
        (
            "losses: {entropie: 1}",
            [],
            'c.yaml: "losses.entropie" is not a setting. Did you mean "losses.entropy"',
        ),
        ("", ["depth=all"], '--set: "depth" is not a setting. Did you mean "training.depth"'),
        ("rounds: 2\nrounds: 3", [], 'line 2: not valid YAML: "rounds" is given twice'),
        ("rounds: [1", [], "line 1: not valid YAML"),
        ("rounds: 0", [], "rounds: Input should be greater than 0"),
        ("seed: " + "[" * 5000, [], "nested too deeply"),
        ("seed: 2024-13-45", [], "seed: Input should be a valid integer"),
        ("seed: !!int x", [], "seed: Input should be a valid integer"),
        ("seed:", [], '"seed" has no value'),
        ("taxonomy: {a: }", [], '"taxonomy.a" has no value'),
        ("? [a]\n: 1", [], "line 1: not valid YAML"),
        ("model: {checkpoint: ~nobody-here/a.pt}", [], "there is no user ~nobody-here"),
        ("- a", [], "key: value"),
        ("", ["rounds"], "expected key=value"),
        ("method: é".encode("cp1252"), [], "not UTF-8"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_fault_is_named_with_its_place(tmp_path, text, overrides, message):
    with pytest.raises(TadaError, match=re.escape(message)):
        load(tmp_path, text, *overrides)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_from_windows_editors_read_alike(tmp_path, encoding):
    text = "training:\r\n  learning_rate: 1e-2\r\n".encode(encoding)
    assert load(tmp_path, text).training.learning_rate == 0.01


def test_text_stays_as_typed_and_the_settings_type_makes_the_rest(tmp_path):
    names = ["010", "yes", "No", "1.10", "1e3", "0x1F", "1_0", "3:4", "2024-01-02", "null", "="]
    text = f"taxonomy: {{on: [{', '.join(names)}]}}\nseed: 010\nguard: no\nmodel: {{mpp: null}}"
    recipe = load(tmp_path, text, "training.depth=2", "model.size=null")
    assert recipe.taxonomy == {"on": tuple(names)}
    assert {type(name) for name in recipe.taxonomy["on"]} == {str}
    assert (recipe.seed, recipe.guard, recipe.training.depth) == (10, False, 2)
    assert recipe.model == Recipe().model


def test_a_section_whose_keys_are_all_comments_is_as_if_left_out(tmp_path):
    text = "method: tada\nlosses:\n  # entropy: 1\ntaxonomy:\nmodel:\n  classes:\n  # - a\n"
    assert load(tmp_path, text) == load(tmp_path, "method: tada")
    (tmp_path / "s.yaml").write_text("prepared: p\nsites:\n- {name: a, data: d, privacy: }")
    assert load_settings(Scenario, tmp_path / "s.yaml").sites[0].privacy.masking


@pytest.mark.parametrize("model", [CoordinatorConfig, SiteConfig])
def test_every_default_comes_back_from_yaml(tmp_path, model):
    needed = {"name": "no", "data": tmp_path} if model is SiteConfig else {}
    config = model(cache=tmp_path, **needed)
    (tmp_path / "c.yaml").write_text(yaml.safe_dump(config.model_dump(mode="json")))
    assert load_settings(model, tmp_path / "c.yaml").model_dump() == config.model_dump()


def test_a_methods_preset_yields_to_the_user_and_survives_the_wire(tmp_path):
    recipe = load(tmp_path, "method: tada", "losses.cross_class=0")
    assert (recipe.losses.cross_domain, recipe.losses.cross_class, recipe.guard) == (1, 0, False)
    assert Recipe.model_validate_json(recipe.model_dump_json()) == recipe


def test_a_path_is_relative_to_its_file_and_stays_at_the_coordinator(tmp_path):
    recipe = load(tmp_path, "model: {checkpoint: own.pt, classes: [a, b]}")
    assert recipe.model.checkpoint == tmp_path / "own.pt"
    assert "own.pt" not in recipe.for_sites().model_dump_json()


@pytest.mark.parametrize("path", sorted(ROOT.glob("configs/*.yaml")), ids=lambda path: path.name)
def test_each_example_is_valid(path):
    assert load_settings(Scenario, path).sites


def test_every_recipe_key_is_documented():
    text = "".join(
        (ROOT / "docs" / page).read_text() for page in ("configuration.md", "privacy.md")
    )
    keys = _keys(Recipe).keys() - {"task_options"}
    keys |= {key for task in TASKS.names() for key in _keys(TASKS[task].Options)}
    assert [key for key in keys if f"`{key.rpartition('.')[2]}`" not in text] == []


def test_classes_are_matched_by_name_whatever_their_spelling_or_order():
    taxonomy = Taxonomy(source=("benign", "Tumour"), parts={"benign": ("nv", "bkl")})
    labels = ["tumour ", "NV", "polyp", "Cyst", "Polyp", "benign"]
    classes = taxonomy.classes(labels)
    assert classes == taxonomy.classes(labels[::-1]) == ("nv", "bkl", "Tumour", "Cyst", "Polyp")
    assert [taxonomy.parent(name) for name in classes] == [0, 0, 1, None, None]
    assert taxonomy.meanings("Benign", classes) == [True, True, False, False, False]


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (path := tmp_path / "kept").write_text("old")
    with pytest.raises(KeyError), replacing(path) as draft:
        draft.write_text("half")
        raise KeyError
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_a_later_format_version_asks_for_an_upgrade(tmp_path):
    Format("thing", 2).write_json(tmp_path / "f", {})
    with pytest.raises(TadaError, match="Upgrade"):
        Format("thing", 1).read_json(tmp_path / "f")


@pytest.mark.parametrize(
    ("package", "forbidden"),
    [
        ("shared/tada", "flwr|tada_client|tada_server|tada_sim"),
        ("client/tada_client", "tada_server|tada_sim"),
        ("server/tada_server", "tada_client|tada_sim"),
    ],
)
def test_the_packages_keep_to_their_layers(package, forbidden):
    imports = re.compile(rf"^\s*(from|import) ({forbidden})\b", re.MULTILINE)
    assert [p for p in (ROOT / package).rglob("*.py") if imports.search(p.read_text())] == []


def test_help_loads_no_heavy_library():
    code = "import sys, tada_client.cli, tada_server.cli, tada_sim.cli; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"torch", "flwr", "sklearn"} & set(loaded)


def test_a_tasks_section_survives_being_written_and_sent(tmp_path):
    typed = ["task=nuclei", "method=probe", "nuclei.width=8", "nuclei.match_stain=true"]
    recipe = validate(Recipe, {}, typed, place="test")
    assert (recipe.task_options.width, recipe.task_options.match_stain) == (8, True)
    write_first_config(tmp_path / "c.yaml", recipe, typed)
    assert load_settings(Recipe, tmp_path / "c.yaml") == recipe
    assert Recipe.model_validate_json(recipe.for_sites().model_dump_json()) == recipe


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        (["task=nuclei", "nuclei.pastes=8"], 'nuclei: "pastes" is not a setting'),
        (["task=nuclei", "nuclei.widht=8"], 'Did you mean "width"'),
        (["nuclei.width=8"], "`nuclei` does nothing with `task: classification`"),
        (["task=bags", "task_options.background=a"], "belong in the section `bags`"),
    ],
)
def test_a_key_that_the_task_lacks_is_refused(typed, message):
    with pytest.raises(TadaError, match=message):
        validate(Recipe, {}, typed, place="test")
