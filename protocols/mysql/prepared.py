"""The prepared statements of one connection."""

from itertools import count

from uniform.grammar.errors import Code, UniformError
from uniform.grammar.limits import LIMITS, MAX_PREPARED_STATEMENTS
from uniform.grammar.parsing.plans import PlanCache, Prepared
from uniform.grammar.statements import Select, Statement, without_metadata
from uniform.grammar.values import Value
from uniform.protocols.mysql.handshake import not_utf8
from uniform.protocols.mysql.packets import Cursor
from uniform.protocols.mysql.parameters import Parameters

_MOST_PARAMETERS = 0xFFFF
# These keep a statement's first columns, and throw away a later result that has others.
_FIXED_COLUMN_LIBRARIES = (b"libmariadb", b"libmysql")


class _Handle:
    def __init__(self, prepared: Prepared, parameters: Parameters, text_size: int) -> None:
        self.prepared, self.parameters, self.text_size = prepared, parameters, text_size
        self.executed, self.long_data_size = False, 0
        # Long data gets no reply, so a fault in it waits for the next execution.
        self.fault: UniformError | None = None


class PreparedStatements:
    def __init__(self, plans: PlanCache, library: bytes) -> None:
        self._fixes_columns = library in _FIXED_COLUMN_LIBRARIES
        self._plans = plans
        self._handles: dict[int, _Handle] = {}
        self._numbers = count(1)
        self._bytes_held = 0

    def prepare(self, text: str) -> tuple[int, int]:
        """The new statement's number, and how many parameters it has."""
        if len(self._handles) >= MAX_PREPARED_STATEMENTS or not self._has_room(len(text)):
            raise UniformError(Code.TOO_LARGE, "too many prepared statements; close some")
        prepared = self._plans.prepare(text)
        if prepared.parameter_count > _MOST_PARAMETERS:
            raise UniformError(Code.TOO_LARGE, f"a statement has {_MOST_PARAMETERS} parameters")
        number = next(self._numbers)
        self._handles[number] = _Handle(prepared, Parameters(prepared.parameter_count), len(text))
        self._bytes_held += len(text)
        return number, prepared.parameter_count

    def bind(self, fields: Cursor, only_ascii: bool = False) -> Statement:
        handle = self._find(fields)
        try:
            if handle.fault:
                raise handle.fault
            fields.take(5)  # Cursor flags and an iteration count: results always come whole.
            values = handle.parameters.read(fields)
            if only_ascii and not all(map(_is_ascii, values)):
                raise not_utf8()
            statement = handle.prepared.bind(values)
        finally:
            self._forget_long_data(handle)
        if self._fixes_columns and handle.executed and _pops_any_columns(statement):
            cause = "this client would drop rows whose columns differ from its first result's"
            advice = "name the columns in place of *, or prepare the statement again"
            raise UniformError(Code.UNSUPPORTED, f"{cause}; {advice}")
        handle.executed = True
        return statement

    def add_long_data(self, fields: Cursor) -> None:
        handle, position, data = self._find(fields), fields.integer(2), fields.rest()
        if position >= handle.parameters.count:
            handle.fault = UniformError(Code.BAD_VALUE, f"there is no parameter {position + 1}")
        elif not self._has_room(len(data)):
            cause = f"parameters may have at most {LIMITS.request_bytes} bytes"
            handle.fault = UniformError(Code.TOO_LARGE, cause)
        else:
            handle.parameters.long_data.setdefault(position, bytearray()).extend(data)
            handle.long_data_size += len(data)
            self._bytes_held += len(data)

    def reset(self, fields: Cursor) -> None:
        self._forget_long_data(self._find(fields))

    def close(self, fields: Cursor) -> None:
        if handle := self._handles.pop(fields.integer(4), None):
            self._bytes_held -= handle.text_size + handle.long_data_size

    def _find(self, fields: Cursor) -> _Handle:
        number = fields.integer(4)
        if number not in self._handles:
            raise UniformError(Code.NOT_FOUND, f"Prepared statement {number} doesn't exist")
        return self._handles[number]

    def _has_room(self, size: int) -> bool:
        return self._bytes_held + size <= LIMITS.request_bytes

    def _forget_long_data(self, handle: _Handle) -> None:
        self._bytes_held -= handle.long_data_size
        handle.long_data_size, handle.fault, handle.parameters.long_data = 0, None, {}


def _is_ascii(value: Value) -> bool:
    """A parameter that is not UTF-8 has been read as an object that holds its base64."""
    return value.isascii() if isinstance(value, str) else not isinstance(value, dict)


def _pops_any_columns(statement: Statement) -> bool:
    inner = without_metadata(statement)
    return isinstance(inner, Select) and not (inner.columns or inner.peek)
