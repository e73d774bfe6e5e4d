"""SET, and the expressions of SET and of a SELECT without a table."""

from uniform.actors.runtime.notes import Level
from uniform.actors.session import variables as var
from uniform.actors.session.session import Session
from uniform.grammar import expressions as ex
from uniform.grammar import statements as st
from uniform.grammar.definitions import VARIABLES, Kind
from uniform.grammar.errors import Code, UniformError, brief
from uniform.grammar.formats.buffers import names_a_buffer
from uniform.grammar.formats.times import format_in_zone, format_timestamp
from uniform.grammar.limits import LIMITS, MAX_NAME_CHARS, MAX_VARIABLE_CHARS
from uniform.grammar.values import Fields, Value, duration_ms, to_text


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
    variables = session.variables
    for name, operand in statement.assignments:
        name = var.OLD_NAMES.get(name, name)
        if operand is None:
            value = (var.DEFAULTS | VARIABLES).get(name)
        else:
            value = await evaluate(session, operand)
        if name in VARIABLES:
            if len(statement.assignments) > 1:
                raise UniformError(Code.UNSUPPORTED, f"set {name.upper()} on its own", name)
            change = st.Alter(Kind.VARIABLE, name, {"Value": _for_the_service(name, value)})
            await session.mailbox.ask_catalog(change)
        else:
            variables = var.assigned(variables, name, value)
            if operand is None:
                variables.pop(name, None)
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


async def evaluate(session: Session, operand: ex.Operand) -> Value:
    match operand:
        case ex.Constant(value):
            return value
        case ex.Variable(spelling):
            return _read(session, spelling.lower())
        case ex.Call(name, arguments):
            return await _call(session, name, [await evaluate(session, each) for each in arguments])
    name = operand.name if isinstance(operand, ex.Column) else "*"
    raise UniformError(Code.SYNTAX, f"{name} needs a table: add FROM", name)


def _read(session: Session, spelling: str) -> Value:
    if not spelling.startswith("@@"):
        return session.variables.get(spelling)
    scope, _, name = spelling[2:].rpartition(".")
    values = all_variables(session)
    if name not in values or scope not in ("", "session", "local", "global"):
        raise var.unknown_variable(spelling[2:])
    return var.DEFAULTS[name] if scope == "global" and name in session.variables else values[name]


async def _call(session: Session, name: str, arguments: list[Value]) -> Value:
    match name.upper(), arguments:
        case "VERSION", []:
            return var.MYSQL_VERSION
        case (("DATABASE" | "SCHEMA"), []):
            return session.schema
        case (("USER" | "CURRENT_USER" | "SESSION_USER"), []):
            return f"{session.user}@%"
        case "CONNECTION_ID", []:
            return session.mailbox.number
        case "LAST_INSERT_ID", []:
            return 0
        case "NOW", [] if session.zone:
            return format_in_zone(session.context.clock.wall_ms(), session.zone)
        case (("NOW" | "UTC_TIMESTAMP"), []):
            return format_timestamp(session.context.clock.wall_ms())
        case "SLEEP", [ms]:
            await session.mailbox.sleep(duration_ms(ms, "SLEEP") / 1000)
            return 0
        case "CONCAT", [_, *_]:
            texts = list(map(to_text, arguments))
            if sum(map(len, texts)) > MAX_VARIABLE_CHARS:
                raise UniformError(Code.TOO_LARGE, f"CONCAT gives {MAX_VARIABLE_CHARS} characters")
            return None if None in arguments else "".join(texts)
    cause = f"unknown function {brief(name)} with {len(arguments)} arguments"
    raise UniformError(Code.SYNTAX, cause, name)
