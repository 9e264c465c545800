import random
from collections import Counter
from pathlib import Path

import pytest

from tada.adaptation import sampling
from tada.data import Sample


@pytest.fixture(autouse=True)
def small_pools(monkeypatch):
    monkeypatch.setattr(sampling, "POOL_IMAGES", 100)


def site(counts, patient_images=1):
    labels = [label for label, count in counts.items() for _ in range(count)]
    return [
        Sample(str(i), Path(), label, str(i // patient_images)) for i, label in enumerate(labels)
    ]


def sampler(samples, seed=0):
    return sampling.Sampler(samples, [sample.name for sample in samples], seed)


def drawn(samples, seed=0):
    return [samples[row] for row in sampler(samples, seed).pool(range(len(samples)))]


def test_a_small_site_is_taken_as_it_is():
    assert drawn(samples := site({"a": 30, None: 70})) == samples


def test_the_seed_decides_and_the_order_does_not():
    samples = site({"a": 300, "b": 5, None: 700})
    assert drawn(random.Random(0).sample(samples, len(samples))) == drawn(samples)
    assert set(drawn(samples, seed=1)) != set(drawn(samples))
    assert len(set(drawn(samples))) == 100


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ({None: 1000}, {None: 100}),
        ({"a": 20, "b": 3, None: 1000}, {"a": 20, "b": 3, None: 77}),
        ({"a": 1000, "b": 3, None: 1000}, {"a": 47, "b": 3, None: 50}),
        ({"a": 1000, "b": 3, None: 10}, {"a": 87, "b": 3, None: 10}),
    ],
)
def test_rare_labels_and_unlabelled_images_keep_their_places(counts, expected):
    assert Counter(sample.label for sample in drawn(site(counts))) == expected


@pytest.mark.parametrize("images", [7, 250])
def test_a_patient_is_whole_and_takes_no_other_patients_place(images):
    samples = site({"a": 1000}, images)
    batches = list(sampler(samples).whole_patients(range(1000)))
    assert max(map(len, batches)) < 200
    patients = [Counter(samples[row].patient for row in batch) for batch in batches]
    found = [pair for batch in patients for pair in batch.items()]
    assert found == [(p, min(n, 100)) for p, n in Counter(s.patient for s in samples).items()]
    others = sampler(samples).whole_patients(range(images, 1000))
    assert {r for b in others for r in b} == {r for b in batches for r in b if r >= images}
