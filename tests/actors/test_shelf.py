"""A shelf against a plain sorted list."""

import gc
from bisect import bisect_left, insort
from random import Random

import pytest

from uniform.actors.store.shelf import CHUNK, Shelf


@pytest.mark.parametrize("seed", range(5))
def test_it_agrees_with_a_sorted_list_as_it_grows_and_empties(seed):
    chance, shelf, model = Random(seed), Shelf(), []
    for growth in (0.9, 0.5, 0.1, 0.8, 0):
        for _ in range(9 * CHUNK):
            item = chance.randbytes(6)
            if chance.random() < growth:
                item = model[-1] + item[:1] if model and chance.random() < 0.2 else item
                (shelf.append if model and item > model[-1] else shelf.add)(item)
                insort(model, item)
            elif model and chance.random() < 0.3:
                assert shelf.pop_first() == model.pop(0)
            elif model:
                shelf.remove(item := model.pop(chance.randrange(len(model))))
            at = bisect_left(model, item)
            assert (len(shelf), shelf.count_before(item)) == (len(model), at)
            assert (item in shelf) == (model[at : at + 1] == [item])
            if at < len(model):
                assert (shelf.first(), shelf[at], shelf.last()) == (model[0], model[at], model[-1])
        assert list(shelf) == model
        assert list(shelf.onward_from(b"\x80")) == model[bisect_left(model, b"\x80") :]


def test_what_is_not_there_cannot_be_removed():
    shelf = Shelf()
    shelf.add(b"b")
    for item in (b"a", b"c"):
        with pytest.raises(ValueError, match="not on the shelf"):
            shelf.remove(item)
    assert list(shelf) == [b"b"]


def test_the_garbage_collector_does_not_walk_its_items():
    shelf, items = Shelf(), [b"%06d" % n for n in range(5 * CHUNK)]
    for item in items[::2]:
        shelf.append(item)
    for item in items[1::2]:
        shelf.add(item)
    assert [each for each in gc.get_referrers(items[7], items[-7]) if each is not items] == []


@pytest.mark.parametrize("keys", [1, 2, 7, 10**6])
def test_pairs_stay_in_order_however_their_keys_repeat(keys):
    chance, shelf = Random(keys), Shelf()
    pairs = [(int(keys * chance.random() ** 3), b"%06d" % n) for n in range(12 * CHUNK)]
    for pair in pairs:
        shelf.add(pair)
    assert list(shelf) == sorted(pairs)
    for pair in pairs[: 11 * CHUNK]:
        shelf.remove(pair)
    assert [shelf[at] for at in range(CHUNK)] == list(shelf) == sorted(pairs[11 * CHUNK :])
