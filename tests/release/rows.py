"""Values to push and conditions to find them by, drawn from a seeded generator."""

import json

from tests.release.aliases import OWN

KINDS = ("mail", "sms", "push", "é☃", "007", 7, 7.5, None, True)
HOUR_MS = 3_600_000

# None of these was meant as a JSON object.
RAW = (
    *(b"", b" ", b"plain", b"42", b"null", b'"text"', b"[1, 2]", b' [{"n": 1}]', "é☃".encode()),
    *(b"\xff\x00\xfe", bytes(range(256)), b"\r\n", b"a\r\n$1\r\nb\r\n*3\r\n", b"}", b"%b %d"),
    b"*3\r\n$5\r\nRPUSH\r\n$1\r\nt\r\n$1\r\nx\r\n",
)
# These are stored raw only where no index or proc would have read them.
BROKEN = (b"{", b"{not json}", b'{"n":1}}', b'{"n":1} x', b'{"n":1,}', b'{"n":01}', b'{"s":"\xff"}')
BROKEN += (b'{"n":1}{"n":2}', b'{"n":NaN}', b'{"s":"a\nb"}', b'{"s":"\\x"}', b'{"a":[1}', b'{"n"}')
BROKEN += (b'{"a":{"b":["\xc3"]}}', b'{"\xff":1}', b'{"s":"\xed\xa0\x80"}', b'{"n":1},{"n":2}')
ODD = (
    *(b"{}", b"{ }", b" {} ", b'{ "n" : 1 }', b' {"n":2}', b'{"n":3} \r\n', b'\t{\n "n": 4\n}\n'),
    *(b'{"n":1,"n":2}', b'{"kind":"sms","k\\u0069nd":"mail"}', b'{"":0}', b'{"s":"}\\"{%s"}'),
    *(b'{"n":1.0}', b'{"n":1E2}', b'{"n":-0}', b'{"n":0.10000000000000000000001}', b'{"n":1e400}'),
    *(b'{"n":18446744073709551616}', b'{"n":-9223372036854775809}', b'{"n":%b}' % (b"9" * 400)),
    *(b'{"s":"\\ud83c\\udf89\\u0000\\/"}', b'{"b":{"$base64":"/wA="}}', b'{"s":"u_id"}'),
    *(b'{"u_id":null}', b'{"u_created_at":null, "n":5}', b'{"u_id":null,"u_created_at":null}'),
    *(
        b'{"u_id":"mine"}',
        b'{"u_id":17}',
        b'{"u_id":""}',
        b'{"u_id":{"a":1}}',
        b'{"u_\\u0069d":"e"}',
    ),
    *(b'{"u_id":"a","u_id":"b"}', b'{"u_id":"a","u_id":null}', b'{"o":{"u_id":1,"u_priority":9}}'),
    *(
        b'{ "u_created_at" : "2001-02-03T04:05:06.789Z" }',
        b'{"u_created_at":"2001-02-03 04:05:06"}',
    ),
    b' { "u_created_at":"2001-02-03T04:05:06+02:00", "n": 6, "u_id": "both" } ',
    *(b'{"u_body":"aGk="}', b' {"u_body":"aGk="}', b'{"u_body":null}', b'{"u_body":"","n":7}'),
    b' {"u_body":"aGk=","u_id":"moved","u_created_at":"2001-02-03T04:05:06.789Z"}',
    *(
        b'{"u_priority":null}',
        b'{"u_priority":"1"}',
        b'{"u_priority":3.0}',
        b'{"u_\\u0070riority":1}',
    ),
    *(b'{"u_priority":1,"u_priority":4}', b'{"u_delay_ms":0}', b'{"u_delay_ms":null}'),
    *(b'{"u_run_at":"2001-01-01T00:00:00Z"}', b'{"u_receipt":"x","u_attempt":9}', b'{"u_other":1}'),
    *(b'{"u_error":"old","u_source":"nowhere"}', b'{"MessageGroupId":"g"}', b'{"Body":"text"}'),
    *(b'{"a":%b}' % (b"[" * 63 + b"]" * 63), b'{"s":"%b"}' % (b"[{" * 99)),
    b'{"a":[%b{}]}' % (b"{}," * 99),
)
REFUSED = (
    *(b'{"u_priority":0}', b'{"u_priority":5}', b'{"u_priority":"high"}', b'{"u_priority":1.5}'),
    *(b'{"u_delay_ms":-1}', b'{"u_delay_ms":1,"u_run_at":"2001-01-01"}', b'{"u_run_at":"soon"}'),
    *(b'{"u_created_at":"yesterday"}', b'{"u_body":"*"}', b'{"u_body":5}'),
    *(b'{"a":%b}' % (b"[" * 64 + b"]" * 64), b'{"a":' * 65 + b"1" + b"}" * 65),
    *(b'{"a":%b}' % (b"[" * 5000 + b"]" * 5000), b'{"n":%b}' % (b"9" * 5000)),
    *(b'{"a":[{"n":%b}]}' % (b"9" * 4301), b'{"n":1e99999999999999999999}'),
)
DELAYED = (b'{"n":8,"u_delay_ms":%d}' % HOUR_MS, b'{"n":9,"u_run_at":"2099-01-01T00:00:00Z"}')


def usual(random, **more):
    row = {"n": random.randrange(100), "kind": random.choice(KINDS)} | more
    spacing = random.choice([(",", ":"), (", ", ": ")])
    return json.dumps(row, separators=spacing, ensure_ascii=random.random() < 0.5).encode()


def nested(random, depth=3):
    if depth == 0:
        return random.choice([*KINDS, "x" * random.randrange(200), -(2**63), 1e-7])
    members = [nested(random, random.randrange(depth)) for _ in range(random.randrange(5))]
    return random.choice([members, {f"k{at}": each for at, each in enumerate(members)}])


def own_id(random):
    text = f"{OWN}abcd-4bcd-abcd-{random.randrange(50):012}"
    return random.choice([text, text.upper()])


def value(random, odd=ODD + RAW):
    """One that is stored and ready at once."""
    draw = random.random()
    if draw < 0.5:
        return usual(random)
    if draw < 0.62:
        return usual(random, u_priority=random.randint(1, 4))
    if draw < 0.7:
        return usual(random, o={"k0": random.randrange(3), "k1": nested(random)})
    if draw < 0.74:
        return usual(random, u_id=own_id(random))
    if draw < 0.745:
        size = random.choice([1000, 10_000, 70_000, 200_000])
        return random.choice([usual(random, s="é" * (size // 6)), b"\0" + random.randbytes(size)])
    return random.choice(odd)


def condition(random, ids):
    """`ids` are some that the table has had."""
    n, some = random.randrange(100), [*ids[-40:], "mine", own_id(random)]
    simple = [
        *(f"n = {n}", f"n < {n}", f"n >= {n}", f"n BETWEEN {n} AND {n + 20}", f"n != '{n}'"),
        *(f"n IN ({n}, {n + 1}, 1, 2)", "kind = 'mail'", "kind = 7", "kind > 'p'", "kind IS NULL"),
        *("kind LIKE '%s%'", "kind IN ('sms', 'é☃')", "o->>'$.k0' = 1", "u_priority = 1"),
        *("u_body IS NOT NULL", "u_body = 'cGxhaW4='", "u_created_at IS NOT NULL", "u_id = 17"),
        *(f"u_id = '{random.choice(some)}'" for _ in range(3)),
        f"u_id IN ('{random.choice(some)}', '{random.choice(some)}')",
        *(f"u_id != '{random.choice(some)}'", f"RECORD_AGE_REL_MS() > {24 * HOUR_MS}"),
    ]
    first, second = random.sample(simple, 2)
    return random.choice([first] * 4 + [f"{first} AND {second}", f"{first} OR NOT ({second})"])
