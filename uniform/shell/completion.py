"""Completes keywords, names and option keys."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress

import msgspec
from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document

from uniform.client.blocking import Client, Refused
from uniform.grammar.options.spelling import spell_name
from uniform.grammar.parsing.rules.session import TOPICS as SHOWABLE
from uniform.grammar.parsing.syntax import keywords_after
from uniform.grammar.values import from_json
from uniform.shell.knowledge import KINDS_OF, SCHEMAS, TOPICS

_BEFORE_A_TABLE = {"FROM", "INTO", "TO", "TABLE", "TRUNCATE", "DESCRIBE", "REDRIVE", "LLEN"}
_BEFORE_A_TABLE |= {"RPUSH", "LPUSH", "RPOP", "LPOP", "ACK", "NACK", "EXTEND"}
_LISTS = {"INDEX": "INDEXES", "TRACE": "ACTORS"}
_LISTS |= {what: f"{what}S" for what in ("PROC", "WORKER", "SERVER", "USER", "ACTOR")}
_AT_A_KEY = re.compile(r"""[{,]\s*["']?\Z""")
_AT_A_TABLE_OPTION = re.compile(r"""(?:Table|Src|Dest)["']?\s*:\s*["']\Z""", re.IGNORECASE)


class StatementCompleter(Completer):
    def __init__(self, client: Client) -> None:
        self._client = client

    def get_completions(self, document: Document, event: CompleteEvent) -> Iterator[Completion]:
        text = document.text_before_cursor.rpartition(";")[2]
        typed = re.findall(r"[\w.-]*\Z", text)[0]
        for choice in sorted(set(self._choices(text.removesuffix(typed)))):
            if choice.lstrip("`").lower().startswith(typed.lower()):
                yield Completion(choice, -len(typed))

    def _choices(self, before: str) -> Iterable[str]:
        words = before.upper().split()
        if "({" in "".join(words):
            if _AT_A_TABLE_OPTION.search(before):
                return [row["Name"] for row in self._show("TABLES")]
            return self._option_keys(before.split()) if _AT_A_KEY.search(before) else ()
        match words:
            case []:
                return [*keywords_after(""), "HELP", "top"]
            case ["HELP"]:
                return [*TOPICS, *SCHEMAS]
            case ["SHOW"]:
                return SHOWABLE
            case ["CREATE" | "START", what]:
                return KINDS_OF.get(what, ())
            case [*_, last] if last in _BEFORE_A_TABLE or last in _LISTS:
                names = (spell_name(row["Name"]) for row in self._show(_LISTS.get(last, "TABLES")))
                return [*names, *keywords_after(before)]
        return keywords_after(before)

    def _option_keys(self, words: list[str]) -> list[str]:
        verb, what, third = [*words, "", ""][:3]
        what = what.upper()
        if what in KINDS_OF and verb.upper() == "ALTER":
            named = (row for row in self._show(_LISTS[what]) if row["Name"] == third.strip("`"))
            third = next((row.get("Type") or row["Protocol"] for row in named), "")
        schema = SCHEMAS.get(third.upper() if what in KINDS_OF else what)
        return [field.encode_name for field in msgspec.structs.fields(schema)] if schema else []

    def _show(self, topic: str) -> list[dict[str, str]]:
        with suppress(Refused, OSError):
            if isinstance(rows := self._client.run(f"SHOW {topic}"), list):
                return list(map(from_json, rows))
        return []
