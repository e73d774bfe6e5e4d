"""The columns by which a statement sees rows that are not ready. No row stores them."""

from uniform.grammar import expressions as ex
from uniform.grammar.errors import Code, UniformError, brief
from uniform.grammar.values import Value, to_text

STATE, ATTEMPT, DUE_AT, LAST_ERROR = STATE_COLUMNS = (
    "u_state",
    "u_attempt",
    "u_due_at",
    "u_last_error",
)
# In the order of RowState.
STATE_NAMES = ("ready", "delayed", "leased", "reserved", "exhausted")


def names_state(where: ex.Condition | None) -> bool:
    if type(where) is ex.Compare and type(where.right) is ex.Constant:
        return type(where.left) is ex.Column and where.left.name == STATE
    return where is not None and STATE in ex.columns_in(where)


def check_states(operand: ex.Operand, *values: Value) -> None:
    """For values that an operand is compared with."""
    if type(operand) is ex.Column and operand.name == STATE:
        for value in values:
            if value not in STATE_NAMES:
                shown = brief(to_text(value))
                cause = f"{STATE} is one of {', '.join(STATE_NAMES)}; not {shown}"
                raise UniformError(Code.BAD_VALUE, cause, shown)
