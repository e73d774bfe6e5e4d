"""Rows other than the small one, the same at every run."""

import json
from random import Random

_WORDS = ("order", "invoice", "São Paulo", "shipped", 'a "quote"', "line\nbreak", "東京", "express")


def _text(row: dict) -> str:
    return json.dumps(row, separators=(",", ":"), ensure_ascii=False)


def _item(random: Random) -> dict:
    return {
        "sku": f"{random.getrandbits(32):08x}",
        "count": random.randint(1, 20),
        "price": round(random.uniform(1, 500), 2),
        "gift": random.random() < 0.2,
        "tags": random.sample(_WORDS, 2),
        "size": {"w": random.randint(1, 99), "h": random.randint(1, 99)},
    }


def nested(size: int) -> str:
    """An order of exactly this many bytes, nearly all of them in a list of small objects."""
    random, items = Random(size), []
    row = {"id": 123456, "customer": {"name": "Ann", "vip": None}, "items": items, "note": ""}
    length = len(_text(row).encode()) - 1
    while length <= size:
        items.append(_item(random))
        length += len(_text(items[-1]).encode()) + 1
    items.pop()
    return _text(row | {"note": "x" * (size - len(_text(row).encode()))})


def varied(count: int) -> list[bytes]:
    """From about 20 to 1,000 bytes, mostly short, with differing columns."""
    random, rows = Random(0), []
    for _ in range(count):
        row: dict = {"id": random.getrandbits(random.randint(4, 48)), "kind": random.choice(_WORDS)}
        if random.random() < 0.6:
            row["note"] = " ".join(random.choices(_WORDS, k=int(2 ** random.uniform(0, 6))))
        if random.random() < 0.2:
            row["items"] = [_item(random) for _ in range(random.randint(1, 3))]
        rows.append(_text(row).encode())
    return rows
