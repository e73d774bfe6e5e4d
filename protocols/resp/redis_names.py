"""What Redis 7.0 says of its commands, and which of them Uniform lacks."""

_NAMES = """
ACL APPEND ASKING BGREWRITEAOF BGSAVE BITCOUNT BITFIELD BITFIELD_RO BITOP BITPOS BZMPOP BZPOPMAX
BZPOPMIN CLUSTER COPY DEBUG DECR DECRBY DUMP EVAL EVALSHA EVALSHA_RO EVAL_RO EXPIRE EXPIREAT
EXPIRETIME FAILOVER FCALL FCALL_RO FLUSHALL FLUSHDB FUNCTION GEOADD GEODIST GEOHASH GEOPOS GEORADIUS
GEORADIUSBYMEMBER GEORADIUSBYMEMBER_RO GEORADIUS_RO GEOSEARCH GEOSEARCHSTORE GET GETBIT GETDEL GETEX
GETRANGE GETSET HDEL HEXISTS HGET HGETALL HINCRBY HINCRBYFLOAT HKEYS HLEN HMGET HMSET HRANDFIELD
HSCAN HSET HSETNX HSTRLEN HVALS INCR INCRBY INCRBYFLOAT LASTSAVE LATENCY LCS LOLWUT MEMORY MGET
MIGRATE MODULE MONITOR MOVE MSET MSETNX OBJECT PERSIST PEXPIRE PEXPIREAT PEXPIRETIME PFADD PFCOUNT
PFDEBUG PFMERGE PFSELFTEST PSETEX PSUBSCRIBE PSYNC PTTL PUBLISH PUBSUB PUNSUBSCRIBE RANDOMKEY
READONLY READWRITE RENAME RENAMENX REPLCONF REPLICAOF RESET RESTORE RESTORE-ASKING SADD SAVE SCARD
SCRIPT SDIFF SDIFFSTORE SET SETBIT SETEX SETNX SETRANGE SINTER SINTERCARD SINTERSTORE SISMEMBER
SLAVEOF SLOWLOG SMEMBERS SMISMEMBER SMOVE SORT SORT_RO SPOP SPUBLISH SRANDMEMBER SREM SSCAN
SSUBSCRIBE STRLEN SUBSCRIBE SUBSTR SUNION SUNIONSTORE SUNSUBSCRIBE SWAPDB SYNC TOUCH TTL UNSUBSCRIBE
UNWATCH WAIT WATCH XSETID ZADD ZCARD ZCOUNT ZDIFF ZDIFFSTORE ZINCRBY ZINTER ZINTERCARD ZINTERSTORE
ZLEXCOUNT ZMPOP ZMSCORE ZPOPMAX ZPOPMIN ZRANDMEMBER ZRANGE ZRANGEBYLEX ZRANGEBYSCORE ZRANGESTORE
ZRANK ZREM ZREMRANGEBYLEX ZREMRANGEBYRANK ZREMRANGEBYSCORE ZREVRANGE ZREVRANGEBYLEX ZREVRANGEBYSCORE
ZREVRANK ZSCAN ZSCORE ZUNION ZUNIONSTORE
"""
# So that none is taken for a misspelling.
LACKED = frozenset(_NAMES.split())

_ONE_WAY = "both ends of a table are first in, first out, so"
REFUSED = {
    "LTRIM": f"{_ONE_WAY} it could keep the wrong rows; pop with a count, or use DELETE",
    "LSET": f"{_ONE_WAY} it could change the wrong row; use UPDATE",
    "LINSERT": f"{_ONE_WAY} a row can only join at the back; give it a u_priority",
    "XREAD": "an entry leaves once its groups have acknowledged it, so a reader outside them could "
    "miss it; use XREADGROUP",
}

# By which clients route and retry a command: where its first and last keys are, its flags, and its
# ACL categories.
_TRAITS = {
    "RPUSH LPUSH RPUSHX LPUSHX": (1, 1, "write denyoom fast", "@write @list @fast"),
    "RPOP LPOP ACK NACK EXTEND": (1, 1, "write fast", "@write @list @fast"),
    "BRPOP BLPOP": (1, -2, "write noscript blocking", "@write @list @slow @blocking"),
    "LMPOP": (0, 0, "write movablekeys", "@write @list @slow"),
    "BLMPOP": (0, 0, "write blocking movablekeys", "@write @list @slow @blocking"),
    "LMOVE RPOPLPUSH": (1, 2, "write denyoom", "@write @list @slow"),
    "BLMOVE BRPOPLPUSH": (1, 2, "write denyoom noscript blocking", "@write @list @slow @blocking"),
    "LLEN": (1, 1, "readonly fast", "@read @list @fast"),
    "LRANGE LINDEX LPOS": (1, 1, "readonly", "@read @list @slow"),
    "LREM": (1, 1, "write", "@write @list @slow"),
    "DEL": (1, -1, "write", "@keyspace @write @slow"),
    "UNLINK": (1, -1, "write fast", "@keyspace @write @fast"),
    "EXISTS": (1, -1, "readonly fast", "@keyspace @read @fast"),
    "TYPE": (1, 1, "readonly fast", "@keyspace @read @fast"),
    "KEYS": (0, 0, "readonly", "@keyspace @read @slow @dangerous"),
    "SCAN": (0, 0, "readonly", "@keyspace @read @slow"),
    "DBSIZE": (0, 0, "readonly fast", "@keyspace @read @fast"),
    "XADD": (1, 1, "write denyoom fast", "@write @stream @fast"),
    "XDEL XACK XCLAIM XAUTOCLAIM": (1, 1, "write fast", "@write @stream @fast"),
    "XTRIM": (1, 1, "write", "@write @stream @slow"),
    "XLEN": (1, 1, "readonly fast", "@read @stream @fast"),
    "XRANGE XREVRANGE XPENDING": (1, 1, "readonly", "@read @stream @slow"),
    "XREADGROUP": (0, 0, "write blocking movablekeys", "@write @stream @slow @blocking"),
}
TRAITS = {
    name.encode(): (first, last, flags.encode(), categories.encode())
    for names, (first, last, flags, categories) in _TRAITS.items()
    for name in names.split()
}
