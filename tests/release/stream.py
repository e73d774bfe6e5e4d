"""Draws requests for a table, and remembers the ids and receipts that come back."""

from tests.release import rows
from tests.release.aliases import ID_ALIAS, RECEIPT_ALIAS
from tests.release.rows import HOUR_MS
from tests.release.wires import Mysql, Resp, Resp3

# Each has a column that every row has.
COLUMNS = ("*", "*", "*", "u_id", "n, u_id", "u_created_at AS at, kind, u_body", "o->>'$.k1', u_id")


class Stream:
    def __init__(self, pair, random, table, odd=rows.ODD + rows.RAW):
        self.pair, self.random, self.table, self._odd = pair, random, table, odd
        self.ids, self.receipts = [], []

    def send(self, wire, requests):
        __tracebackhide__ = True
        cuts = [self.random.random() for _ in range(self.random.choice([0, 0, 0, 1, 5]))]
        replies = self.pair.send(wire, requests, cuts)
        for reply in replies:
            self.ids += map(bytes.decode, ID_ALIAS.findall(reply))
            self.receipts += map(bytes.decode, RECEIPT_ALIAS.findall(reply))
        return replies

    def send_resp(self, requests):
        __tracebackhide__ = True
        return self.send(self.random.choice([Resp, Resp3]), requests)

    def send_statement(self, text):
        __tracebackhide__ = True
        if self.random.random() < 0.5:
            return self.send(Mysql, [["query", text]])
        return self.send_resp([[text]])

    def value(self):
        return rows.value(self.random, self._odd)

    def push(self):
        values = [self.value() for _ in range(self.random.choice([1, 1, 1, 2, 9]))]
        if self.random.random() < 0.08:
            values.append(self.random.choice(rows.DELAYED + rows.REFUSED))
            self.random.shuffle(values)
        return [self.random.choice(["RPUSH", "LPUSH"]), self.table, *values]

    def pop(self):
        count = self.random.choice([[], [], [], [0], [1], [3], [12]])
        return [self.random.choice(["RPOP", "LPOP", "lpop"]), self.table, *count]

    def where(self):
        return self.random.choice(["", *[f" WHERE {rows.condition(self.random, self.ids)}"] * 2])

    def select(self, verb="SELECT"):
        limit = self.random.choice(["1", "1", "2", "7", "2, 3", "0", "20"])
        return f"{verb} {self.random.choice(COLUMNS)} FROM {self.table}{self.where()} LIMIT {limit}"

    def lease(self):
        return f"{self.select()} LEASE {HOUR_MS}"

    def some_receipts(self):
        """Mostly of live leases, but some are spent, repeated or made up."""
        known = self.receipts[-15:] or [f"r-{rows.OWN}0000-4000-8000-{0:012}"]
        chosen = self.random.choices(known, k=self.random.choice([1, 1, 2, 6]))
        if self.random.random() < 0.8:
            self.receipts = [each for each in self.receipts if each not in chosen]
        return chosen

    def settle(self):
        verb, *ending = self.random.choice(
            [["ACK"]] * 3 + [["NACK"]] * 4 + [["NACK", "DELAY", HOUR_MS], ["EXTEND", 2 * HOUR_MS]]
        )
        return [verb, self.table, *self.some_receipts(), *ending]

    def statement(self):
        table, random = self.table, self.random
        draw = random.random()
        if draw < 0.4:
            return self.select(random.choice(["SELECT", "PEEK"]))
        if draw < 0.6:
            return self.lease()
        if draw < 0.8:
            verb, ending = random.choice([("ACK", ""), ("NACK", ""), ("NACK", " UNTRIED")])
            return f"{verb} {table} {', '.join(map(repr, self.some_receipts()))}{ending}"
        values = f"({random.randrange(100)}, 'mail', 1), (1.50, X'ff00', NULL), (NULL, 'it''s', 4)"
        return random.choice(
            [
                f"SELECT COUNT(*) FROM {table}{self.where()}",
                f"DELETE FROM {table}{self.where()} LIMIT {random.randrange(6)}",
                f"INSERT INTO {table} (n, kind, u_priority) VALUES {values}",
                f"SHOW LANES FROM {table}",
            ]
        )

    def look(self):
        ends = self.random.choices([0, 1, 5, 30, -1, -2, -8], k=2)
        return self.random.choice([["LLEN", self.table], ["LRANGE", self.table, *ends], ["PING"]])

    def mistake(self):
        return self.random.choice(
            [
                *(["RPUSH", "zzzzzzzz", "{}"], ["LPOP", "zzzzzzzz"], ["RPUSH", self.table]),
                *(["LPOP", self.table, "x"], ["LPOP", self.table, -1], ["ACK", self.table, "x"]),
                ["RPUSH", self.table, self.random.choice(rows.REFUSED)],
                [f"SELECT * FROM {self.table} ORDER BY n"],
            ]
        )

    def command(self):
        """One that is well formed."""
        makers = [self.push] * 4 + [self.pop, self.settle, self.look]
        return self.random.choice(makers + [lambda: [self.statement()]] * 3)()

    def run(self):
        """Like commands, now and then with another or a mistake among them."""
        random, table = self.random, self.table
        same, lease = rows.usual(random), f"SELECT * FROM {table} LIMIT 1 LEASE {HOUR_MS}"
        like = random.choice(
            [
                lambda: ["RPUSH", table, same],
                lambda: ["RPUSH", table, rows.usual(random)],
                lambda: ["RPUSH", table, same, rows.usual(random), same],
                lambda: ["RPUSH", table, *(self.value() for _ in range(3))],
                lambda: ["LPUSH", table, self.value()],
                *(self.push, self.pop, self.settle, lambda: ["LPOP", table], lambda: [lease]),
                lambda: ["RPOP", table, 2],
                lambda: ["ACK", table, self.some_receipts()[0]],
                lambda: f"LPOP {table}\r\n".encode(),
            ]
        )
        requests = [like() for _ in range(random.choice([2, 16, 16, 50, 130]))]
        for _ in range(random.choice([0, 0, 1, 3])):
            other = random.choice([self.mistake, self.command])()
            requests.insert(random.randrange(len(requests)), other)
        return requests

    def check(self):
        """Compares all that can be seen of the table without changing it."""
        __tracebackhide__ = True
        self.send_resp([["LRANGE", self.table, 0, -1], [f"SHOW LANES FROM {self.table}"]])
        self.pair.show(f"SHOW INDEXES FROM {self.table}", "Name", "Key", "Unique", "Entries")
        return self.pair.counters(self.table)

    def drain(self):
        __tracebackhide__ = True
        self.check()
        self.send_resp([["NACK", self.table, each] for each in self.receipts] + [self.pop()])
        self.check()
        self.send_resp([[f"SELECT * FROM {self.table}"], [f"TRUNCATE {self.table}"]])
        self.check()
