"""Takes the secrets that were given as text out of a spec, and leaves tokens in their place."""

from collections.abc import Callable, Iterator

from msgspec.structs import replace

from uniform.actors.chain.envelope import envelope_for
from uniform.actors.journal.secret_store import SecretStore
from uniform.grammar.definitions import DROPPED, Key, Spec, schema_of
from uniform.grammar.options.base import CONCEALED, Option, options_of, reference_in
from uniform.grammar.values import Value


def concealed(key: Key, spec: Spec, secrets: SecretStore, is_live: bool) -> Spec:
    """A playbook will give its texts again, and a key must not lie beside what it encrypted."""

    def conceal(option: Option, text: Value) -> Value:
        if not (text and isinstance(text, str)):
            return text
        is_key = option.is_encryption_key
        hashed = envelope_for(text).fingerprint() if is_key else text.encode()
        return {CONCEALED: secrets.conceal(text, hashed, is_live and not is_key)}

    return _with_secrets(key, spec, conceal)


def revealed(key: Key, spec: Spec, secrets: SecretStore) -> Spec:
    return _with_secrets(
        key, spec, lambda _, value: secrets.texts[token] if (token := token_in(value)) else value
    )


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
        elif option.is_hidden:
            block[name] = change(option, value)
    return replace(spec, block=block)
