"""Result columns whose types a table declares. ORMs count on these: Django fails on a time that
comes as text, and by then the row has been popped."""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta, tzinfo
from decimal import Decimal
from functools import lru_cache
from math import isfinite
from struct import pack

from uniform.actors.session.session import Session
from uniform.grammar.formats.column_types import (
    MOST_DIGITS,
    ColumnType,
    Family,
    read_moment,
    read_time,
    spell_time,
)
from uniform.grammar.formats.times import spelt_as_time
from uniform.grammar.statements import Select, Statement, without_metadata
from uniform.grammar.values import Value, to_json
from uniform.protocols.mysql import columns
from uniform.protocols.mysql.columns import Declared, Kind

_UNSIGNED = 0x20
_UNSIGNED_INTEGER = Kind(8, 20, lambda value: pack("<Q", value), flags=_UNSIGNED)


def declared_for(session: Session, statement: Statement) -> dict[str, Declared]:
    """By the labels of a SELECT's columns. Empty for any other statement."""
    select = without_metadata(statement)
    if type(select) is not Select:
        return {}
    queue = session.directory.declaring.get(session.bind(select).table)
    if queue is None:
        return {}
    names = {label: each.name for label, each in select.columns if each.path is None}
    return {
        label: _declared(name, queue.columns[name].type, session.zone or UTC)
        for label, name in (names if select.columns else {n: n for n in queue.columns}).items()
        if name in queue.columns
    }


@lru_cache(maxsize=1024)
def _declared(name: str, kind: ColumnType, zone: tzinfo) -> Declared:
    def as_moment(value: Value) -> Value:
        moment = read_moment(spelt_as_time(name, value))
        is_instant = moment.tzinfo or kind.family is Family.TIMESTAMP or name.startswith("u_")
        if is_instant:
            moment = moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(zone)
        spelt = moment.replace(tzinfo=None).isoformat(" ")
        return spelt[:10] if kind.family is Family.DATE and spelt[11:] == "00:00:00" else spelt

    def as_date(value: Value) -> Value:
        return _only(lambda spelt: len(str(spelt)) == 10)(as_moment(value))

    scale = kind.scale or 0
    match kind.family:
        case Family.INTEGER:
            low, high = kind.bounds
            sent = _UNSIGNED_INTEGER if high >= 2**63 else columns.INTEGER
            return Declared(
                columns.BOOLEAN if kind.is_boolean else sent,
                _only(lambda value: isinstance(value, int) and low <= value <= high),
            )
        case Family.DECIMAL:
            return Declared(Kind(246, kind.size + 2, decimals=scale), _without_exponent)
        case Family.FLOAT:
            return Declared(columns.DOUBLE, _only(_is_a_float))
        case Family.JSON:
            return Declared(columns.JSON, lambda value: to_json(value).decode())
        case Family.BYTES:
            return Declared(columns.BLOB, lambda value: value)
        case Family.DATE:
            return Declared(Kind(10, 10, _binary_moment), as_date)
        case Family.DATETIME | Family.TIMESTAMP:
            return Declared(Kind(12, 26, _binary_moment, decimals=scale), as_moment)
        case Family.TIME:
            sent = Kind(11, 17, _binary_time, decimals=scale)
            return Declared(sent, lambda value: spell_time(read_time(value)))
    return Declared(columns.TEXT, _only(lambda value: type(value) is str))


def _only(fits: Callable[[Value], bool]) -> Callable[[Value], Value]:
    def checked(value: Value) -> Value:
        if not fits(value):
            raise ValueError
        return value

    return checked


def _without_exponent(value: Value) -> Value:
    """Some drivers hand a DECIMAL on as the text that came, which must not be 0E-10."""
    if type(value) is int:
        return value
    if not isinstance(value, Decimal) or abs(value.adjusted()) > MOST_DIGITS:
        raise ValueError
    return format(value, "f")


def _is_a_float(value: Value) -> bool:
    is_number = isinstance(value, (int, Decimal)) and not isinstance(value, bool)
    return is_number and isfinite(float(to_json(value)))


def _binary_moment(text: str) -> bytes:
    moment = datetime.fromisoformat(text)
    if len(text) == 10:
        return pack("<BHBB", 4, *moment.timetuple()[:3])
    return pack("<BHBBBBBI", 11, *moment.timetuple()[:6], moment.microsecond)


def _binary_time(text: str) -> bytes:
    span = abs(signed := read_time(text))
    minutes, seconds = divmod(span.seconds, 60)
    clock = (*divmod(minutes, 60), seconds, span.microseconds)
    return pack("<BBIBBBI", 12, signed < timedelta(), span.days, *clock)
