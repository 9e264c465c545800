import numpy as np
import pytest

from tada.data.stated import class_prior, grade_ranks, unknown_names
from tada.data.taxonomy import Taxonomy
from tada.recipe import Recipe
from tada.runtime.errors import TadaError
from tada.runtime.settings import validate
from tada_client.config import SiteSettings

TAXONOMY = Taxonomy(source=("normal", "tumour"), parts={"tumour": ("low", "high")})
CLASSES = "normal", "low", "high"


def shares(text, seen=(True, True, True)):
    site = validate(SiteSettings, {"name": "a", "data": "a"}, [f"class_mix={text}"], place="test")
    return class_prior(site.class_mix, TAXONOMY, CLASSES, seen)


@pytest.mark.parametrize(
    "text",
    [
        "{normal: 0.8, low: 0.1, high: 0.1}",
        "{normal: 80, low: 10, high: 10}",
        "{Normal: 80%, low: 10 %, high: 10%}",
        "{normal: 1600, tumour: 400}",
        "{normal: 8, tumour: 2}",
        "{normal: 0.8}",
        "{normal: 80}",
        "{tumour: 20%}",
        "{normal: 40, low: 5, high: 5, elsewhere: 50}",
    ],
)
def test_ways_to_write_a_class_mix(text):
    assert shares(text) == pytest.approx([0.8, 0.1, 0.1])


def test_a_small_percentage_is_no_share():
    assert shares("{high: 0.5%, low: 0}") == pytest.approx([0.995, 0, 0.005])


def test_an_absent_class_gets_no_share():
    assert shares("{tumour: 0.2}", [True, False, True]) == pytest.approx([0.8, 0, 0.2])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{normal: 0.7, low: 0.3}", 'no share for "high"'),
        ("{normal: 700, low: 300}", 'no share for "high"'),
        ("{tumour: 0.2, low: 0.1}", "counted twice"),
        ("{low: 0.2, Low: 0.1}", "given twice"),
        ("{normal: 0, tumour: 0}", "share of 0"),
        ("{normal: 80%, tumour: 20}", "every value as a percentage"),
        ("{normal: most%}", "every value as a percentage"),
        ("{normal: -1}", "greater than or equal to 0"),
        ("{normal: nan}", "finite"),
    ],
)
def test_a_class_mix_that_makes_no_sense(text, cause):
    with pytest.raises(TadaError, match=f"class_mix.*{cause}"):
        shares(text)


def test_a_share_for_an_absent_class():
    with pytest.raises(TadaError, match="`absent` lists it"):
        shares("{low: 0.2}", [True, False, True])


def test_parts_take_their_source_class_s_grade_unless_listed():
    assert grade_ranks(["Normal", "tumour"], TAXONOMY, CLASSES).tolist() == [0, 1, 1]
    assert grade_ranks(["normal", "tumour", "high"], TAXONOMY, CLASSES).tolist() == [0, 1, 2]
    np.testing.assert_equal(grade_ranks(["low", "gone", "high"], TAXONOMY, CLASSES), [np.nan, 0, 2])


@pytest.mark.parametrize(("text", "cause"), [("[a]", "at least two"), ("[a, b, A]", "given twice")])
def test_an_order_that_makes_no_sense(text, cause):
    with pytest.raises(TadaError, match=f"ordered.*{cause}"):
        validate(Recipe, {}, [f"ordered={text}"], place="test")


def test_a_slip_is_refused_and_another_name_is_not():
    assert unknown_names("ordered", ["Normal", "scar"], TAXONOMY.known) == ["scar"]
    with pytest.raises(TadaError, match=r'ordered: "tumor" is no class. Did you mean "tumour"'):
        unknown_names("ordered", ["tumor"], TAXONOMY.known)
