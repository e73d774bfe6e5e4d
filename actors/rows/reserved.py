"""The columns that mean something to Uniform when a row arrives."""

from decimal import Decimal
from typing import Any, TypedDict

import msgspec
from msgspec import UNSET, Struct


class Reserved(Struct, gc=False):
    u_id: Any = UNSET
    u_created_at: Any = UNSET
    u_body: Any = UNSET
    u_priority: Any = UNSET
    u_run_at: Any = UNSET
    u_delay_ms: Any = UNSET
    MessageGroupId: Any = UNSET


NONE_RESERVED = Reserved()

# It checks the syntax of the whole object, and builds nothing for any other column.
read_reserved = msgspec.json.Decoder(Reserved, float_hook=Decimal).decode
# The same check, which is quicker for a row that has none of these columns.
_Found = TypedDict("_Found", dict.fromkeys(Reserved.__struct_fields__, Any), total=False)  # type: ignore[misc]
reserved_columns = msgspec.json.Decoder(_Found, float_hook=Decimal).decode


def given(value: Any) -> Any:
    """None for a column that is absent, as for one that is null."""
    return None if value is UNSET else value
