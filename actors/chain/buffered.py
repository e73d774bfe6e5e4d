"""Keeps the columns that ENCRYPT_WRITE names encrypted while their row is in a front buffer.

They are decrypted on the way out, so that the stages which follow, ENCRYPT_WRITE among them, meet
the row as it was pushed. A row that was buffered in the clear has no mark, and just goes on.
"""

from uniform.actors.chain.envelope import Envelope, envelope_for
from uniform.actors.chain.transforms import chosen_in, decrypted, encrypted
from uniform.actors.messages.requests import SEALED
from uniform.actors.rows.documents import with_columns, without_columns
from uniform.actors.rows.row import Row
from uniform.grammar.errors import Code, UniformError, brief
from uniform.grammar.options.procs import EncryptOptions
from uniform.grammar.values import Fields, Value


def sealed_for_buffer(row: Row, encryptions: list[EncryptOptions]) -> Row:
    """Whatever the procs' conditions say, since those are judged only when the row is applied."""
    if not encryptions and SEALED.encode() not in row.payload:
        return row
    fields, sealed = row.fields(), Fields()
    for options in encryptions:
        for name, value in chosen_in(fields, options.columns()).items():
            if name not in sealed:
                sealed[name] = encrypted(envelope_for(options.encrypt_key), name, value)
    if not sealed:
        return row.changed_to(without_columns(row.document(), SEALED))
    return row.changed_to(with_columns(row.document(), sealed | {SEALED: list(sealed)}))


def opened_from_buffer(row: Row, encryptions: list[EncryptOptions]) -> Row:
    """Raises UniformError if no proc has the key any more."""
    fields = row.fields() if SEALED.encode() in row.payload else {}
    if not isinstance(names := fields.get(SEALED), list):
        return row
    envelopes = [envelope_for(options.encrypt_key) for options in encryptions]
    sealed = chosen_in(fields, list(map(str, names)))
    opened = {name: _opened(envelopes, name, value) for name, value in sealed.items()}
    return row.changed_to(with_columns(without_columns(row.document(), SEALED), opened))


def _opened(envelopes: list[Envelope], name: str, value: Value) -> Value:
    for envelope in envelopes:
        try:
            return decrypted(envelope, name, value)
        except ValueError:
            continue
    cause = f"no ENCRYPT_WRITE has the key with which {brief(name)} was encrypted in the buffer"
    raise UniformError(Code.BAD_VALUE, cause)
