"""Where Redis itself says what is right."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import redis

from tests.support.process import eventually
from uniform.protocols.resp.redis_names import REFUSED, TRAITS


def error_from(client, *words):
    with pytest.raises(redis.ResponseError) as caught:
        client.execute_command(*words)
    return str(caught.value)


@pytest.mark.parametrize("protocol", [2, 3])
def test_command_describes_the_commands_on_keys_as_redis_does(server, real_port, keep, protocol):
    real = keep(redis.Redis("127.0.0.1", real_port, protocol=protocol)).command()
    ours = server.redis(protocol=protocol).command()
    for name in {each.decode().lower() for each in TRAITS} - {"ack", "nack", "extend"}:
        assert ours[name] == real[name] | {"key_specifications": [], "tips": []}


def test_command_info_has_a_null_for_what_is_lacking(server):
    (client := server.socket()).sendall(b"COMMAND INFO get llen\r\n")
    assert client.recv(1000).startswith(b"*2\r\n$-1\r\n*10\r\n$4\r\nllen\r\n")


def test_each_command_that_is_lacking_is_named_as_such(server, real_port, keep):
    client, real = server.redis(), keep(redis.Redis("127.0.0.1", real_port))
    lacking = real.command().keys() - client.command().keys() - {"select"}
    lacking -= {name.lower() for name in REFUSED}
    for name in lacking:
        assert f"unknown command '{name}': Uniform lacks" in error_from(
            client, name, "k", "v"
        ).replace("SET", "set")
    assert "lacks" in error_from(client, "SET", "user:1", "{a b}", "EX", "5")
    assert "unknown variable" in error_from(client, "SET", "k", "=", "1")
    assert client.execute_command("SET", "NAMES", "utf8mb4")


@pytest.mark.parametrize("seconds", [2147483647, 9e15])
def test_a_blocking_pop_takes_any_timeout_that_redis_does(server, table, seconds):
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(server.redis().blpop, table, seconds)
        eventually(lambda: waiting.done() or server.status(table)["Waiting"])
        server.run_words("RPUSH", table, "a")
        assert list(waiting.result(20)) == [table.encode(), b"a"]


@pytest.mark.parametrize("options", ["ABORT", "SAVE NOSAVE", "ABORT NOW", "x"])
def test_a_shutdown_that_redis_refuses(server, real_port, keep, options):
    words = "SHUTDOWN", *options.split()
    real = keep(redis.Redis("127.0.0.1", real_port))
    assert error_from(server.redis(), *words) == error_from(real, *words)


@pytest.mark.parametrize("how", [{"nosave": True}, {"save": True, "now": True}])
def test_a_shutdown_with_options_keeps_the_journal(launch, how):
    server = launch("CREATE TABLE IF NOT EXISTS t")
    server.push("t", {})
    server.redis(retry=None).shutdown(**how)
    assert server.process.wait(20) == 0
    server.crash_and_restart()
    assert server.status("t")["Ready"] == 1


def test_shutdown_save_needs_a_journal_or_force(launch):
    server = launch("", "--memory")
    assert "no journal" in error_from(server.redis(), "SHUTDOWN", "SAVE")
    server.redis(retry=None).shutdown(save=True, force=True)
    assert server.process.wait(20) == 0


def test_a_bad_argument_fails_only_its_own_command_in_a_transaction(server, table):
    commands = server.redis().pipeline().rpush(table, "a").execute_command("LPOP", table, "many")
    pushed, refusal, length = commands.llen(table).execute(raise_on_error=False)
    assert (pushed, type(refusal), length) == (1, redis.ResponseError, 1)


def test_a_push_never_answers_0(server, table):
    delayed = '{"u_delay_ms":99999}'
    assert server.run_words("RPUSH", table, delayed) == 1
    assert server.run_words("RPUSH", table, delayed, delayed) == 1
