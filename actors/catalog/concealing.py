"""Takes the secrets that were given as text out of a spec, and leaves tokens in their place."""

from collections.abc import Callable, Iterator

from msgspec.structs import replace

from uniform.actors.chain.envelope import envelope_for
from uniform.actors.journal.secret_store import SecretStore
from uniform.grammar.definitions import DROPPED, Key, Spec, schema_of
from uniform.grammar.options.base import CONCEALED, Option, options_of, reference_in
from uniform.grammar.values import Value


def concealed(key: Key, spec: Spec, secrets: SecretStore, is_live: bool) -> Spec:
    def conceal(option: Option, text: Value) -> Value:
        if not (text and isinstance(text, str)):
            return text
        fingerprint = envelope_for(text).fingerprint() if option.is_encryption_key else b""
        return {CONCEALED: secrets.conceal(text, fingerprint, is_live)}

    return _with_secrets(key, spec, conceal)


def revealed(key: Key, spec: Spec, secrets: SecretStore) -> Spec:
    """A token whose text is not known stays."""
    return _with_secrets(key, spec, lambda _, value: secrets.text_of(token_in(value)) or value)


def tokens_in(key: Key, spec: Spec) -> Iterator[str]:
    options = options_of(schema_of(key, spec))
    for name, value in spec.block.items():
        if options[name].is_hidden:
            yield from filter(None, map(token_in, options[name].parts_of(value)))


def token_in(value: Value) -> str:
    return found[1] if (found := reference_in(value, (CONCEALED,))) else ""


def _with_secrets(key: Key, spec: Spec, change: Callable[[Option, Value], Value]) -> Spec:
    if spec == DROPPED:
        return spec
    options, block = options_of(schema_of(key, spec)), dict(spec.block)
    for name, value in block.items():
        option = options[name]
        if option.is_hidden and option.is_map and isinstance(value, dict):
            block[name] = {header: change(option, each) for header, each in value.items()}
        elif option.is_hidden and isinstance(value, list):
            block[name] = [change(option, each) for each in value]
        elif option.is_hidden:
            block[name] = change(option, value)
    return replace(spec, block=block)
