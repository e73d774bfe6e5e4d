"""SET, and the expressions of SET and of a SELECT without a table."""

from functools import partial

from uniform.actors.runtime.notes import Level
from uniform.actors.session import variables as var
from uniform.actors.session.computing import SessionEvaluator
from uniform.actors.session.session import Session
from uniform.grammar import statements as st
from uniform.grammar.definitions import VARIABLES, Kind
from uniform.grammar.errors import Code, UniformError
from uniform.grammar.formats.buffers import names_a_buffer
from uniform.grammar.limits import LIMITS, MAX_NAME_CHARS
from uniform.grammar.values import Fields, Value, to_text


def all_variables(session: Session) -> Fields:
    log, plans = session.context.log, session.context.plans
    values = var.DEFAULTS | {name: v for name, v in session.variables.items() if name[0] != "@"}
    values["transaction_read_only"] = int(session.only_peeks)
    values |= {old: values[new] for old, new in var.OLD_NAMES.items()}
    if session.timeout_seconds:
        values["wait_timeout"] = values["interactive_timeout"] = int(session.timeout_seconds)
    return values | {
        "read_only": int(session.directory.refusal is not None),
        "max_allowed_packet": LIMITS.request_bytes,
        "log_level": log.level.name.lower(),
        "log_dest": session.grant.shown(log.table),
        "select_cache": "on" if plans.enabled else "off",
        "role": log.role,
    }


async def assign(session: Session, statement: st.Set) -> None:
    variables, evaluator = session.variables, evaluator_for(session)
    for name, operand in statement.assignments:
        name = var.OLD_NAMES.get(name, name)
        if operand is None:
            value = (var.DEFAULTS | VARIABLES).get(name)
        else:
            value = evaluator.value_of(operand)
        if name in VARIABLES:
            if len(statement.assignments) > 1:
                raise UniformError(Code.UNSUPPORTED, f"set {name.upper()} on its own", name)
            change = st.Alter(Kind.VARIABLE, name, {"Value": _for_the_service(name, value)})
            await session.mailbox.ask_catalog(change)
        else:
            variables = var.assigned(variables, name, value)
            if operand is None:
                variables.pop(name, None)
    await evaluator.sleep()
    session.set_variables(variables)


def _for_the_service(name: str, value: Value) -> str:
    text = "" if value is None else to_text(value)
    if name == "log_level":
        return var.one_of(value, "LOG_LEVEL", *(level.name.lower() for level in Level))
    if name == "select_cache":
        return "on" if var.switch(value, "SELECT_CACHE") else "off"
    if name == "log_dest" and names_a_buffer(text):
        raise UniformError(Code.BAD_VALUE, "LOG_DEST cannot be a buffer")
    if name == "role" and (len(text) > MAX_NAME_CHARS or not text.isprintable()):
        raise UniformError(Code.BAD_VALUE, f"ROLE has up to {MAX_NAME_CHARS} printable characters")
    return text


def evaluator_for(session: Session) -> SessionEvaluator:
    return SessionEvaluator(session, partial(_read, session))


def _read(session: Session, spelling: str) -> Value:
    if not spelling.startswith("@@"):
        return session.variables.get(spelling)
    scope, _, name = spelling[2:].rpartition(".")
    values = all_variables(session)
    if name not in values or scope not in ("", "session", "local", "global"):
        raise var.unknown_variable(spelling[2:])
    return var.DEFAULTS[name] if scope == "global" and name in session.variables else values[name]
