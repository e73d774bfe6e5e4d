"""The arrays in which a FIFO table keeps its groups."""

import json
from random import Random

from uniform.actors.store.slots import NO_SLOT, Slots


def test_slots_agree_with_a_dictionary_and_are_used_again():
    random, slots, model, most = Random(1), Slots(), {}, 0
    # Many share their low bits, and so their buckets.
    keys = [
        random.getrandbits(64) - 2**63 >> shift << shift for shift in (0, 9) for _ in range(500)
    ]
    for _ in range(20_000):
        key = random.choice(keys)
        assert slots.find(key) == model.get(key, NO_SLOT)
        if key not in model:
            model[key] = slots.add(key)
        elif random.random() < 0.4:
            slots.remove(model.pop(key))
        most = max(most, len(model))
    assert slots.count == len(set(model.values())) == len(model)
    assert max(model.values()) <= most


def test_groups_of_every_size_keep_their_order_as_they_come_and_go(db):
    random = Random(2)
    db.run("CREATE TABLE q.fifo ({Size: 10000})")
    for start in (0, 5000):
        # Most have one row, and a few have hundreds.
        groups = {n: f"g{int(2 ** random.uniform(0, 22))}" for n in range(start, start + 3000)}
        rows = [
            {"n": n, "MessageGroupId": group, "MessageDeduplicationId": str(n)}
            for n, group in groups.items()
        ]
        db.push("q.fifo", *rows)
        db.run(f"DELETE FROM q.fifo WHERE n BETWEEN {start + 900} AND {start + 1200}")
        db.audit()
        acked = []
        while leased := db.run("SELECT * FROM q.fifo LIMIT 150 LEASE 1000"):
            kept = random.randint(1, len(leased))
            for verb, some in (("NACK", leased[kept:]), ("ACK", leased[:kept])):
                if some:
                    db.run(f"{verb} q.fifo " + ", ".join(json.dumps(r["u_receipt"]) for r in some))
            acked += [row["n"] for row in leased[:kept]]
        db.audit()
        expected = [n for n in groups if not 900 <= n - start <= 1200]
        assert sorted(acked, key=groups.get) == sorted(expected, key=groups.get)
        assert db.column("SHOW PARTITIONS FROM q.fifo", "Deleted")[0] == 3000 + start * 3 // 5
