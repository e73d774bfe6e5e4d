"""A chunked sorted list against a plain one."""

import gc
from bisect import bisect_left, insort
from random import Random

import pytest

from uniform.actors.runtime.invariants import BrokenInvariant
from uniform.actors.runtime.sorted_list import CHUNK, ChunkedSortedList


@pytest.mark.parametrize("seed", range(5))
def test_it_agrees_with_a_sorted_list_as_it_grows_and_empties(seed):
    chance, pairs, model = Random(seed), ChunkedSortedList(), []
    for growth in (0.9, 0.5, 0.1, 0.8, 0):
        for _ in range(9 * CHUNK):
            pair = chance.randrange(256), chance.getrandbits(60)
            if chance.random() < growth:
                pairs.add(pair)
                insort(model, pair)
            elif model:
                pair = model.pop(0 if chance.random() < 0.3 else chance.randrange(len(model)))
                pairs.remove(pair)
            at = bisect_left(model, pair)
            assert (pairs.size, pairs.count_before(pair)) == (len(model), at)
            assert next(pairs.onward_from(pair), None) == next(iter(model[at : at + 1]), None)
        assert list(pairs) == model
        assert list(pairs.onward_from((128, 0))) == model[bisect_left(model, (128, 0)) :]


def test_what_is_not_there_cannot_be_removed():
    pairs = ChunkedSortedList()
    pairs.add(("b", 1))
    for key in "ac":
        with pytest.raises(BrokenInvariant):
            pairs.remove((key, 1))
    assert list(pairs) == [("b", 1)]


def test_the_garbage_collector_does_not_walk_its_items():
    pairs, items = ChunkedSortedList(), [(n, n) for n in range(5 * CHUNK)]
    for item in items[::2] + items[1::2]:
        pairs.add(item)
    assert [each for each in gc.get_referrers(items[7], items[-7]) if each is not items] == []


@pytest.mark.parametrize("keys", [1, 2, 7, 10**6])
def test_pairs_stay_in_order_however_their_keys_repeat(keys):
    chance, pairs = Random(keys), ChunkedSortedList()
    items = [(int(keys * chance.random() ** 3), n) for n in range(12 * CHUNK)]
    for item in items:
        pairs.add(item)
    assert list(pairs) == sorted(items)
    for item in items[: 11 * CHUNK]:
        pairs.remove(item)
    assert list(pairs) == sorted(items[11 * CHUNK :])
