import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import results
from results import digest, kept, shared_out


def test_a_result_is_kept_for_the_code_that_measured_it_only(tmp_path, monkeypatch):
    path = tmp_path / "result.json"
    assert [kept(path, lambda: 1), kept(path, lambda: 2)] == [1, 1]
    monkeypatch.setattr(results, "code_in_use", lambda: "other")
    assert kept(path, lambda: 3) == 3


def test_the_digest_follows_the_code_and_not_its_place(tmp_path):
    for name, text in (("a", "x = 1"), ("b", "x = 1"), ("c", "x = 2")):
        (tmp_path / name / "inner").mkdir(parents=True)
        (tmp_path / name / "inner/code.py").write_text(text)
    assert digest(tmp_path / "a") == digest(tmp_path / "b") != digest(tmp_path / "c")


def test_two_workers_share_the_jobs_and_both_get_every_result(tmp_path):
    done = []

    def measure(worker, number):
        time.sleep(0.1)
        done.append((number, worker))
        return number

    def work(worker):
        jobs = {
            str(n): partial(kept, tmp_path / f"{n}.json", partial(measure, worker, n))
            for n in range(6)
        }
        return shared_out(tmp_path, jobs)

    results.code_in_use()
    with ThreadPoolExecutor(2) as threads:
        assert list(threads.map(work, "ab")) == [{str(n): n for n in range(6)}] * 2
    assert sorted(number for number, _ in done) == list(range(6))
    assert {worker for _, worker in done} == {"a", "b"}
