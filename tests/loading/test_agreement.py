"""Ranks that differ in what decides the order are stopped, and no others are. The cases are in agreement_script.py."""

import json

import pytest
from helpers import REPOSITORY, number_pack, run_python

pytest.importorskip("torch")
pytest.importorskip("accelerate")


@pytest.fixture(scope="module")
def results(video_pack, tmp_path_factory):
    folder = tmp_path_factory.mktemp("agreement")
    pack = number_pack(folder / "p", 64)
    output = run_python(
        REPOSITORY / "tests/support/scripts/agreement_script.py", pack.path, video_pack.path, folder, timeout=200
    )
    return json.loads(output.splitlines()[-1])


def errors(outcomes):
    return [outcome for outcome in outcomes if isinstance(outcome, str)]


def test_the_later_of_two_ranks_that_differ_names_the_difference(results):
    first, second = (rank["refused"] for rank in results["pair"])
    for case in first:
        found = errors([first[case], second[case]])
        assert len(found) == 1, case
        assert f" in {case.partition(':')[0]} (" in found[0]


def test_two_processes_cannot_be_one_rank(results):
    (error,) = errors(rank["one_rank"] for rank in results["pair"])
    assert "both have rank=0" in error


def test_ranks_may_differ_in_all_else(results):
    for rank in results["pair"]:
        assert rank["allowed"] == {
            "loaders_of_one_rank": 4,
            "loaders_in_other_orders": 12,
            "twins_in_other_epochs": 8,
            "more_loaders_on_one_rank": 4,
            "peeks_and_validation": 24,
            "peek_into_a_loop_that_goes_on": 12,
            "more_loops_on_one_rank": 4,
            "seeds_that_follow_each_other": 12,
            "ranks_in_another_order": 4,
            "own_data": 4,
            "forked_worker": [0, 4],
        }


def test_a_group_may_hold_only_as_many_settings_as_jobs(results):
    one_job, two_jobs, four_seeds = zip(*results["sub_groups"], strict=True)
    assert one_job == two_jobs == (4, 4, 4, 4)
    assert [" in seed (" in error for error in errors(four_seeds)] == [True, True]


def test_restarted_ranks_are_compared_only_with_each_other(results):
    *agreeing, differing = results["restarts"]
    assert (agreeing, len(errors(differing))) == ([[4, 4]] * 3, 1)
