"""Exact epochs, a fixed order, and resuming. The plan alone is tested first, with no files."""

import json
import warnings
from collections import Counter

import numpy as np
import pytest
from helpers import indices_of, number_pack
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import packfmt
from packfmt.loading.ranks.consumers import Consumers
from packfmt.loading.state import Cursor
from packfmt.order.costs import Costs, Placement, Strata
from packfmt.order.plan import Order

pytestmark = pytest.mark.filterwarnings("ignore::packfmt.PackWarning")

stages = st.tuples(st.integers(1, 5), st.integers(1, 9), st.sampled_from([1, 3000, 40_000, 10**9]), st.floats(0, 1))


def placement(count, cost=100, mixed_runs=1, draws=1):
    """With `mixed_runs` of -2, a sorted run and a mixed one."""
    each = np.random.default_rng(count).integers(1, 2 * cost, count)
    runs = max(abs(mixed_runs), 1)
    offsets, is_shuffled = count * np.arange(runs + 1) ** 2 // runs**2, np.arange(runs) >= (mixed_runs <= 0)
    return Placement(
        Costs(np.arange(count + 1), each), None, max(mixed_runs, 0), "test", Strata(offsets, is_shuffled), draws
    )


def planned(order, start):
    """The samples of a loop, and the most bytes that its window held."""
    units, slots = order.plan(start).window.rest(start.delivered(start.stages[-1].batches))
    held, costs, samples, most = {}, {}, [], 0
    for slot in slots:
        dealt = []
        for number, count in zip(slot.chunks, slot.counts, strict=True):
            while count and number not in held:
                unit = next(units)
                held[unit.number], costs[unit.number] = unit.samples[unit.delivery].tolist(), unit.cost
            dealt += held.get(number, [])[:count]
            held[number] = held[number][count:] if count else held.get(number)
            if held[number] is None:
                del held[number]
        most = max(most, sum(costs.values()))
        costs = {number: cost for number, cost in costs.items() if held[number]}
        samples += dealt if slot.order is None else np.array(dealt, int)[slot.order].tolist()
    assert next(units, None) is None
    return samples, most


@pytest.mark.slow
@settings(max_examples=400)
@given(
    st.integers(0, 400),
    st.sampled_from([0, 1, 2, -2, 12]),
    st.integers(1, 3),
    st.booleans(),
    st.booleans(),
    st.lists(stages, min_size=1, max_size=4),
)
def test_any_chain_of_resumes_delivers_each_sample_once(count, mixed_runs, draws, shuffle, weighted, chain):
    data, state, seen, steps, repeats = placement(count, 100, mixed_runs, draws), None, Counter(), 0, 0
    weights = np.where(np.arange(count) % 50, 1, 50) if weighted and count else None
    for number, (world_size, batch_size, window, share) in enumerate(chain):
        order, lengths = Order(data, shuffle=shuffle, seed=3, window=window, weights=weights), set()
        for rank in range(world_size):
            cursor = Cursor.over(order, batch_size, False, rank, world_size)
            if state:
                cursor.load_state_dict(state)
            length, start = len(cursor), cursor.begin(Consumers(), None)
            sizes, (samples, _) = list(start.batch_sizes()), planned(order, start)
            assert (sum(sizes), length) == (len(samples), steps + len(sizes))
            assert all(0 < size <= batch_size for size in sizes)
            taken = len(sizes) if number == len(chain) - 1 else min(int(share * len(sizes)), max(len(sizes) - 1, 0))
            indices, numbers = order.plan(start).population.identify(np.array(samples[: sum(sizes[:taken])], int))
            seen.update(zip(indices.tolist(), numbers.tolist(), strict=True))
            lengths.add(len(sizes))
            cursor.batches += taken
        assert len(lengths) == 1
        repeats = max(start.total_batches * world_size - start.samples, 0)
        state, steps = json.loads(json.dumps(cursor.state_dict())), steps + taken
        if not count:
            break
    in_one_go = Order(data, shuffle=shuffle, seed=3, window=1, weights=weights)
    whole = in_one_go.plan(Cursor.over(in_one_go, 1, False, 0, 1).peek()).population.identify(np.arange(count * draws))
    assert set(seen) == set(zip(*whole, strict=True))
    assert len(seen) == count * draws
    assert seen.total() == count * draws + repeats
    assert (state["epoch"], state["legs"]) == (1, [])


@pytest.mark.parametrize("mixed_runs", [0, 1, 3, -2])
@pytest.mark.parametrize("window", [64 << 20, 256 << 20, 1 << 30])
def test_the_window_is_never_exceeded_and_is_used(mixed_runs, window):
    order = Order(placement(40_000, 110_000, mixed_runs), shuffle=True, seed=0, window=window, weights=None)
    assert 0.45 * window < planned(order, Cursor.over(order, 256, False, 0, 1).peek())[1] <= window


def test_batches_draw_on_the_whole_window():
    """Neighbours in the pack count as one class here, so that an order which keeps them together fails."""
    count, window = 100_000, 1 << 30
    order = Order(placement(count, 110_000), shuffle=True, seed=0, window=window, weights=None)
    samples = np.array(planned(order, Cursor.over(order, 256, False, 0, 1).peek())[0])
    held = window // 110_000
    best = len(set(np.random.default_rng(0).choice(held, 256, replace=False) // 20))
    variety = [len(set(samples[start : start + 256] // 20)) for start in range(20_000, 90_000, 256)]
    assert np.mean(variety) > 0.95 * best
    assert abs(np.corrcoef(samples, np.arange(count))[0, 1]) < 0.2


@given(st.integers(0, 103), st.integers(1, 5), st.integers(1, 30))
def test_drop_last_leaves_out_only_the_step_that_is_not_full(numbers, count, world_size, batch_size):
    assume(not 0 < count < world_size * batch_size)
    ranks = [
        list(packfmt.Loader(numbers[:count], batch_size, drop_last=True, rank=rank, world_size=world_size))
        for rank in range(world_size)
    ]
    steps = count // (world_size * batch_size)
    assert [[len(batch["index"]) for batch in batches] for batches in ranks] == [[batch_size] * steps] * world_size
    assert len({index for batches in ranks for index in indices_of(batches)}) == steps * world_size * batch_size


@given(st.integers(0, 103), st.integers(1, 5), st.integers(1, 30), st.booleans())
def test_pad_last_fills_every_batch_and_marks_each_record_once(numbers, count, world_size, batch_size, shuffle):
    valid = []
    for rank in range(world_size):
        options = {"rank": rank, "world_size": world_size, "shuffle": shuffle}
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            padded = list(packfmt.Loader(numbers[:count], batch_size, pad_last=True, **options))
        for batch, plain in zip(padded, packfmt.Loader(numbers[:count], batch_size, **options), strict=True):
            assert {len(values) for values in batch.values()} == {batch_size}
            assert batch["n"].tolist() == numbers.column("n")[batch["index"]].tolist()
            assert batch["index"][: len(plain["index"])].tolist() == plain["index"].tolist()
            valid += batch["index"][batch["valid"]].tolist()
    assert sorted(valid) == list(range(count))


@pytest.fixture(scope="module")
def numbers(tmp_path_factory):
    return number_pack(tmp_path_factory.mktemp("order") / "p", 103, shard_size=4000)


@pytest.mark.parametrize(
    "options", [{}, {"window": 5000}, {"shuffle": False}, {"drop_last": True}, {"weights": np.arange(103)}]
)
def test_resuming_at_every_step_gives_the_same_batches(numbers, options):
    def loader():
        return packfmt.Loader(numbers, 10, rank=1, world_size=2, **options)

    running, batches, states = loader(), [], []
    for _ in range(3):
        for batch in running:
            batches.append(batch["index"].tolist())
            states.append(json.loads(json.dumps(running.state_dict())))
    length = len(running)
    for step, state in enumerate(states[: 2 * length], 1):
        resumed = loader()
        resumed.load_state_dict(state)
        resumed.set_epoch(step // length)
        assert (len(resumed), resumed.state_dict()) == (length, state)
        assert [batch["index"].tolist() for batch in resumed] == batches[step : (step // length + 1) * length]


def test_a_loader_resumes_with_other_sizes(numbers):
    seen, state = [], None
    for world_size, batch_size, window, steps in [(3, 4, 3000, 2), (2, 7, "1GiB", 3), (4, 3, 9000, 99)]:
        for rank in reversed(range(world_size)):
            loader = packfmt.Loader(numbers, batch_size, window=window, rank=rank, world_size=world_size)
            if state:
                loader.load_state_dict(state)
            seen += indices_of(batch for _, batch in zip(range(steps), loader, strict=False))
        state = loader.state_dict()
    assert sorted(seen) == list(range(103))


def test_epochs_follow_each_other_and_can_be_chosen(numbers):
    loader = packfmt.Loader(numbers, 10)
    epochs = [indices_of(loader) for _ in range(3)]
    assert epochs[0] != epochs[1] != epochs[2]
    loader.set_epoch(0)
    iter(loader)
    assert indices_of([next(iter(loader))]) == epochs[0][:10]
    assert (loader.state_dict()["epoch"], loader.state_dict()["legs"][0]["batches"]) == (0, 1)
    assert indices_of(loader) == epochs[1]
    loader.set_epoch(1)
    assert indices_of(loader) == epochs[1]
    assert indices_of(packfmt.Loader(numbers, 10, threads=5, cache=0, prefetch=1, fields=["n"])) == epochs[0]
    assert indices_of(packfmt.Loader(numbers, 10, seed=1)) != epochs[0]


def test_a_state_that_does_not_fit_is_refused_naming_the_difference(numbers, tmp_path):
    state = packfmt.Loader(numbers, 10).state_dict()
    for loader, message in [
        (packfmt.Loader(number_pack(tmp_path / "p", 103, seed=1), 10), "the pack's contents"),
        (packfmt.Loader(numbers[:50], 10), r"records \(saved 103, now 50\)"),
        (packfmt.Loader(numbers, 10, seed=4), r"seed \(saved 0, now 4\)"),
        (packfmt.Loader(numbers, 10, weights=np.ones(103)), "weights"),
    ]:
        with pytest.raises(packfmt.PackError, match=message):
            loader.load_state_dict(state)
    for damaged in ({}, {**state, "legs": [{}]}, {**state, "epoch": -1}, None):
        with pytest.raises(packfmt.PackError):
            packfmt.Loader(numbers, 10).load_state_dict(damaged)


def test_a_record_is_repeated_only_where_ranks_outnumber_records(numbers):
    with pytest.warns(packfmt.PackWarning, match="2 records would come twice"):
        shares = [indices_of(packfmt.Loader(numbers[:2], 8, rank=rank, world_size=4)) for rank in range(4)]
    assert (list(map(len, shares)), {share[0] for share in shares}) == ([1] * 4, {0, 1})


def test_a_pass_in_order_never_counts_a_record_twice(numbers):
    def loaders(**options):
        return [packfmt.Loader(numbers[:5], 1, shuffle=False, rank=rank, world_size=2, **options) for rank in range(2)]

    for loader in loaders():
        with pytest.raises(packfmt.UsageError, match="pad_last=True"):
            next(iter(loader))
    valid = [batch["index"][batch["valid"]] for loader in loaders(pad_last=True) for batch in loader]
    assert sorted(np.concatenate(valid)) == list(range(5))


def test_drop_last_may_not_empty_an_epoch(numbers, monkeypatch):
    with pytest.raises(packfmt.UsageError, match="drop_last=False"):
        packfmt.Loader(numbers, 104, drop_last=True)
    made_before_the_launch = packfmt.Loader(numbers, 60, drop_last=True)
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(packfmt.UsageError, match="60 on 2 ranks"):
        list(made_before_the_launch)


def test_set_epoch_never_replays_what_a_restored_state_has_delivered(numbers):
    running, batches, states = packfmt.Loader(numbers, 40), [], []
    for _ in range(3):
        for batch in running:
            batches.append(batch["index"].tolist())
            states.append((running.epoch, running.state_dict()))
    for step, (epoch_of_the_step, state) in enumerate(states, 1):
        resumed, found = packfmt.Loader(numbers, 40), []
        resumed.load_state_dict(state)
        if epoch_of_the_step:
            with pytest.raises(packfmt.UsageError, match=rf"Go on with set_epoch\({state['epoch']}\)"):
                resumed.set_epoch(epoch_of_the_step - 1)
        for epoch in range(epoch_of_the_step, 3):
            resumed.set_epoch(epoch)
            assert found or epoch > epoch_of_the_step or resumed.state_dict() == state
            found += [batch["index"].tolist() for batch in resumed]
        assert found == batches[step:]
    resumed.load_state_dict(states[0][1])
    resumed.set_epoch(1)  # as after a loop that was left early
    assert [batch["index"].tolist() for batch in resumed] == batches[3:6]


def test_weights_draw_in_proportion(tmp_path):
    pack = number_pack(tmp_path / "p", 3000, padding=0)
    weights = np.array([0, 1, 4])[pack.column("n") % 3]
    batches = [b for rank in range(2) for b in packfmt.Loader(pack, 100, weights=weights, rank=rank, world_size=2)]
    counts = np.bincount(np.concatenate([batch["n"] for batch in batches]) % 3)
    assert (counts[0], counts.sum()) == (0, 3000)
    assert 530 < counts[1] < 670
    assert len({pair for batch in batches for pair in zip(batch["index"], batch["draw"], strict=True)}) == 3000


def test_sorted_data_stays_mixed_after_a_resume_with_other_sizes(tmp_path):
    pack = number_pack(tmp_path / "p", 20_000, shuffle=False)
    first, resumed = packfmt.Loader(pack, 200), packfmt.Loader(pack, 200, rank=0, world_size=4)
    next(iter(first))
    resumed.load_state_dict(first.state_dict())
    assert np.mean([len(set(batch["n"] // 2000)) for batch in resumed]) > 9


def test_sorted_data_gets_small_blocks_and_a_warning(tmp_path):
    pack = number_pack(tmp_path / "p", 20_000, shuffle=False)
    with pytest.warns(packfmt.PackWarning, match="packfmt merge"):
        loader = packfmt.Loader(pack, 200, window="2MiB")
    assert np.mean([len(set(batch["n"] // 2000)) for batch in loader]) > 8.5
    assert min(len(set(batch["n"] // 2000)) for batch in packfmt.Loader(pack, 200)) == 10
