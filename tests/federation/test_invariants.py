"""For any state, the order of sites and classes changes nothing, and storing loses nothing."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from tada.adaptation.state import CLASS_ROWS, State, Update
from tada.federation import messages as m
from tada.federation.masking import add
from tada.federation.updates import aggregate, layout
from tada.federation.vectors import SCALE, pack, state_digest, unpack
from tada.federation.wire import decode, encode
from tada.runtime.files import Format

quick = settings(derandomize=True, database=None, deadline=None, max_examples=40)
CLASSES = st.lists(st.text(min_size=1, max_size=8), min_size=2, max_size=5, unique=True).map(tuple)
ANY_ARRAYS = st.dictionaries(
    st.text("abc/._é", min_size=1), arrays(np.float32, array_shapes(min_dims=0, min_side=0))
)


@st.composite
def rounds(draw):
    """A state, and the updates of some sites. A class may have no evidence at any."""
    classes = draw(CLASSES)
    shapes = {"class/weight": (len(classes), 3), "class/bias": (len(classes),), "shift": (3,)}
    values = st.floats(-10, 10, width=32)
    model = st.fixed_dictionaries({k: arrays("f4", s, elements=values) for k, s in shapes.items()})
    counts = arrays(int, len(classes), elements=st.integers(0, 50))
    update = st.builds(Update, model, st.integers(0, 200), counts, st.just(0), counts)
    return State(classes, draw(model)), draw(st.lists(update, min_size=1, max_size=5))


def after(state, updates):
    shapes = layout(state)
    total = add([pack(update.summands(), shapes) for update in updates])
    return aggregate(state, unpack(total, shapes, len(updates)))


@quick
@given(rounds(), st.data())
def test_the_order_of_the_sites_changes_no_bit(round, data):
    state, updates = round
    shuffled = data.draw(st.permutations(updates))
    assert state_digest(after(state, shuffled)) == state_digest(after(state, updates))


@quick
@given(rounds(), st.data())
def test_the_order_of_the_classes_changes_no_bit(round, data):
    state, updates = round
    order = data.draw(st.permutations(range(len(state.classes))))

    def moved(named):
        return {k: a[order] if k.startswith(CLASS_ROWS) else a for k, a in named.items()}

    other = State(tuple(state.classes[c] for c in order), moved(state.arrays))
    theirs = [Update(moved(u.deltas), u.weight, u.evidence[order], 0, u.evidence) for u in updates]
    np.testing.assert_equal(after(other, theirs).arrays, moved(after(state, updates).arrays))


@quick
@given(rounds())
def test_a_row_moves_by_the_mean_of_the_sites_that_have_evidence_for_it(round):
    state, updates = round
    for row, found in enumerate(after(state, updates).arrays["class/weight"]):
        weights = [update.evidence[row] for update in updates]
        deltas = [update.deltas["class/weight"][row] for update in updates]
        step = np.average(deltas, 0, weights) if any(weights) else 0
        expected = state.arrays["class/weight"][row] + step
        np.testing.assert_allclose(found, expected, atol=1e-5 + len(updates) / SCALE)


def same(one, other):
    return one.keys() == other.keys() and all(
        (a.shape, a.tobytes()) == (other[name].shape, other[name].tobytes())
        for name, a in one.items()
    )


@quick
@given(CLASSES, st.booleans(), ANY_ARRAYS)
def test_a_state_survives_the_wire(classes, noisy, named):
    terms = m.Terms(classes=classes, noisy=noisy)
    sent = m.Round(run="0" * 64, round=1, masked=True, terms=terms, arrays=named)
    got = decode(encode(sent), m.Request, "The coordinator").state
    assert (type(got), got.classes) == (type(sent.state), classes) and same(got.arrays, named)


@quick
@given(classes=CLASSES, named=ANY_ARRAYS)
def test_a_state_survives_a_file(tmp_path_factory, classes, named):
    path, stored = tmp_path_factory.getbasetemp() / "state.safetensors", Format("state", 1)
    stored.write_arrays(path, named, {"classes": classes})
    found, fields = stored.read_arrays(path)
    assert fields == {"classes": list(classes)} and same(found, named)
