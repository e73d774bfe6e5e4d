import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.wire import resp
from uniform.protocols.resp.parser import RequestParser


def parsed(*chunks):
    parser = RequestParser()
    requests = [words for chunk in chunks for run in parser.feed(chunk) for words in run.each()]
    return requests, parser.failure and parser.failure.cause


def each_way(data):
    whole = parsed(data)
    assert parsed(*(data[at : at + 1] for at in range(len(data)))) == whole
    return whole


@pytest.mark.parametrize(
    ("data", "requests"),
    [
        (resp("PING"), [[b"PING"]]),
        (resp("RPUSH", "q", "") + resp("LLEN", "q"), [[b"RPUSH", b"q", b""], [b"LLEN", b"q"]]),
        (resp("ECHO", "a\r\n$1\r\nb"), [[b"ECHO", b"a\r\n$1\r\nb"]]),
        (resp("ECHO", "\r", "\n"), [[b"ECHO", b"\r", b"\n"]]),
        (resp("ECHO", "x" * 5000), [[b"ECHO", b"x" * 5000]]),
        (b"*0\r\n*-1\r\n\r\n\n", []),
        (b"PING\r\nLLEN  q\n", [[b"PING"], [b"LLEN", b"q"]]),
        (
            rb"""RPUSH q 'a b\'' "c\x41\n" '' {"a":1}""" b"\n",
            [[b"RPUSH", b"q", b"a b'", b"cA\n", b"", b'{"a":1}']],
        ),
    ],
)
def test_whole_byte_by_byte_and_with_trailing_bytes(data, requests):
    assert each_way(data) == (requests, None)
    assert each_way(data + b"*2\r\n$4\r\nLL") == (requests, None)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"*x\r\n", "invalid multibulk length"),
        (b"*99999999999\r\n", "invalid multibulk length"),
        (b"*" + b"1" * 30, "invalid multibulk length"),
        (b"*1\r\n$10000000000\r\n", "invalid bulk length"),
        (b"*1\r\n$-1\r\n", "invalid bulk length"),
        (b"*1\r\n:1\r\n", "expected '$', got ':'"),
        (b"*1\r\n*1\r\n", "expected '$', got '*'"),
        (b"*1\r\n$1\r\nabc\r\n", "longer than its stated length"),
        (b"ECHO 'a\n", "unbalanced quotes"),
        pytest.param(b"x" * 70_000, "too big inline request", id="endless line"),
    ],
)
def test_a_fault_ends_the_stream_after_the_requests_before_it(data, cause):
    requests, failure = each_way(resp("PING") + data + resp("PING"))
    assert requests == [[b"PING"]]
    assert cause in failure


def test_arguments_that_add_up_past_the_limit_are_refused_before_they_arrive():
    half = 33 * 1024 * 1024
    _, failure = parsed(b"*2\r\n$%d\r\n" % half, b"x" * half, b"\r\n$%d\r\n" % half)
    assert "invalid bulk length" in failure


PIECES = [
    b"*1",
    b"*2",
    b"*0",
    b"$0",
    b"$1",
    b"$2",
    b"$01",
    b"\r\n",
    b"\r\n",
    b"\r",
    b"\n",
    b"a",
    b"'",
]


@given(
    st.lists(
        st.sampled_from([*PIECES, resp("a"), resp("a", "\r\n"), resp("a", "b"), resp("a", "b") * 3])
    ),
    st.integers(0, 40),
)
def test_no_cut_changes_the_result(pieces, cut):
    data = b"".join(pieces)
    assert parsed(data[:cut], data[cut:]) == each_way(data)


@given(st.lists(st.tuples(st.sampled_from(["a", "b"]), st.binary(max_size=12), st.integers(1, 4))))
def test_runs_are_the_requests_that_were_sent(runs):
    requests = [
        [b"RPUSH", table.encode(), value] if value else [b"LPOP", table.encode()]
        for table, value, times in runs
        for _ in range(times)
    ]
    assert each_way(b"".join(resp(*words) for words in requests)) == (requests, None)
