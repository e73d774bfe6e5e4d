"""A shelf against a plain sorted list."""

import gc
from bisect import bisect_left, insort
from random import Random

import pytest

from uniform.actors.store.sorted_list import CHUNK, ChunkedSortedList


@pytest.mark.parametrize("seed", range(5))
def test_it_agrees_with_a_sorted_list_as_it_grows_and_empties(seed):
    chance, items, model = Random(seed), ChunkedSortedList(), []
    for growth in (0.9, 0.5, 0.1, 0.8, 0):
        for _ in range(9 * CHUNK):
            item = chance.randbytes(6)
            if chance.random() < growth:
                item = model[-1] + item[:1] if model and chance.random() < 0.2 else item
                (items.append if model and item > model[-1] else items.add)(item)
                insort(model, item)
            elif model and chance.random() < 0.3:
                assert items.pop_first() == model.pop(0)
            elif model:
                items.remove(item := model.pop(chance.randrange(len(model))))
            at = bisect_left(model, item)
            assert (len(items), items.count_before(item)) == (len(model), at)
            assert (item in items) == (model[at : at + 1] == [item])
            if at < len(model):
                assert (items.first(), items[at], items.last()) == (model[0], model[at], model[-1])
        assert list(items) == model
        assert list(items.onward_from(b"\x80")) == model[bisect_left(model, b"\x80") :]


def test_what_is_not_there_cannot_be_removed():
    items = ChunkedSortedList()
    items.add(b"b")
    for item in (b"a", b"c"):
        with pytest.raises(ValueError, match="not on the shelf"):
            items.remove(item)
    assert list(items) == [b"b"]


def test_the_garbage_collector_does_not_walk_its_items():
    items, items = ChunkedSortedList(), [b"%06d" % n for n in range(5 * CHUNK)]
    for item in items[::2]:
        items.append(item)
    for item in items[1::2]:
        items.add(item)
    assert [each for each in gc.get_referrers(items[7], items[-7]) if each is not items] == []


@pytest.mark.parametrize("keys", [1, 2, 7, 10**6])
def test_pairs_stay_in_order_however_their_keys_repeat(keys):
    chance, items = Random(keys), ChunkedSortedList()
    pairs = [(int(keys * chance.random() ** 3), b"%06d" % n) for n in range(12 * CHUNK)]
    for pair in pairs:
        items.add(pair)
    assert list(items) == sorted(pairs)
    for pair in pairs[: 11 * CHUNK]:
        items.remove(pair)
    assert [items[at] for at in range(CHUNK)] == list(items) == sorted(pairs[11 * CHUNK :])
