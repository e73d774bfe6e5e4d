"""Lanes against a dictionary, and the quick checks of JSON against decoding it."""

import json
import random

import pytest

from uniform.actors.rows import lane
from uniform.actors.rows.extent import Extent
from uniform.actors.rows.intake import common_form
from uniform.actors.rows.lanes import Lanes
from uniform.actors.rows.stamps import IRREGULAR, OBJECT, RAW
from uniform.actors.rows.states import GONE, LEASED, READY
from uniform.grammar.values import UNREADABLE_JSON, from_json


@pytest.mark.parametrize("seed", range(8))
def test_rows_keep_their_places_through_packing_and_putting_back(seed):
    dice, lanes, next_id = random.Random(seed), Lanes(), 1
    model, gone = {}, []
    for _ in range(60):
        count = dice.choice([1, 3, 200, 700])
        payloads = [dice.randbytes(dice.choice([0, 9, 9, 900 * (seed % 2)])) for _ in range(count)]
        lanes.append(
            extent := Extent(next_id, next_id, 7, RAW, dice.randbytes(16 * count), payloads)
        )
        for at, row_id in enumerate(extent.ids()):
            model[row_id] = [READY, payloads[at], extent.row(at).uuid, b""]
        next_id += count + dice.choice([0, 5])
        for row_id in dice.sample(list(model), int(len(model) * dice.choice([0, 0.1, 0.9]))):
            if dice.random() < 0.9:
                gone.append((lanes.extent_of(row_id), model.pop(row_id)))
                lanes.set_state(row_id, GONE)
            else:
                lanes.set_state(row_id, state := dice.choice([READY, LEASED]))
                lanes.set_hold(row_id, hold := dice.randbytes(4))
                model[row_id][0], model[row_id][3] = state, hold
        dice.shuffle(gone)
        back, gone = gone[: dice.choice([0, 2, 300])], gone[300:]
        lanes.insert([extent for extent, _ in back])
        model |= {extent.first_id: [READY, *row[1:3], b""] for extent, row in back}
        assert list(lanes.ids()) == sorted(model)
        assert list(lanes.ready_ids()) == sorted(n for n in model if model[n][0] is READY)
    for row_id, wanted in model.items():
        row = lanes.row(row_id)
        assert [lanes.state_of(row_id), row.payload, row.uuid, lanes.hold_of(row_id)] == wanted
    assert lanes.payload_bytes == sum(len(row[1]) for row in model.values())
    assert sum(each.size for each in lanes.segments()) < 4 * len(model) + 6 * lane.SEGMENT_ROWS


def depth_of(value):
    inner = value.values() if isinstance(value, dict) else value if type(value) is list else None
    return 0 if inner is None else 1 + max(map(depth_of, inner), default=0)


@pytest.mark.parametrize("seed", range(20))
def test_a_row_is_stored_unread_only_if_it_can_be_read(seed):
    dice = random.Random(seed)
    odd = [b"1e" + b"9" * 19, b"1E-" + b"9" * 19, b"9" * 4400, b'"\xff"', b'"\\ud83c"', b"1,", b"{"]
    usual = [b"1", b"1234567890123456789", b'"]]]}\\n"', b'"[\\"\\\\"', '"é"'.encode(), b"1.5e300"]
    forms = set()
    for _ in range(100):
        value = dice.choice(odd if dice.random() < 0.3 else usual)
        for _ in range(dice.choice([0, 2, 62, 63, 64])):
            sibling = dice.choice(usual)
            value = dice.choice([b"[%b,%b]", b'{"a":%b,"b":%b}']) % (sibling, value)
        row = b'{"pad":%b,"v":%b}' % (json.dumps("x" * dice.randrange(700)).encode(), value)
        try:
            is_readable = depth_of(from_json(row)) <= 64
        except UNREADABLE_JSON:
            is_readable = False
        forms.add(form := common_form([b'{"n":1}', row]))
        assert (form == OBJECT) == is_readable, row
    assert forms == {OBJECT, IRREGULAR}
