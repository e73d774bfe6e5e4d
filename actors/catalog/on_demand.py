"""Makes the tables that Redis commands need, up to a limit.

A Redis list ends with its last value, so programs use up names freely. An empty list is kept here,
as it will mostly be wanted again, until its place or its name is needed.
"""

from collections.abc import Awaitable, Callable
from itertools import islice

from uniform.actors.catalog.applier import Applier
from uniform.actors.catalog.definitions import Definition, Link
from uniform.actors.messages.lists import CreateOnDemand
from uniform.actors.messages.requests import Retire, TableStatus
from uniform.actors.shared.context import Context
from uniform.grammar import statements as st
from uniform.grammar.definitions import Key, Kind, Spec
from uniform.grammar.errors import Code, UniformError, brief
from uniform.grammar.limits import MAX_NAME_CHARS
from uniform.grammar.options.attributes import FIFO_SUFFIX
from uniform.grammar.values import from_json

_MOST_DROPPED_AT_ONCE = 32


class OnDemand:
    def __init__(
        self,
        context: Context,
        applier: Applier,
        edit: Callable[[st.DefinitionStatement], Awaitable[None]],
    ) -> None:
        self._context, self._applier, self._edit = context, applier, edit
        self._definitions = applier.definitions

    async def create(self, request: CreateOnDemand) -> int:
        name, is_a_list = request.name, {"Stream", "GroupOf"}.isdisjoint(request.block)
        _check_name(name)
        old = self._definitions.get(Key(Kind.TABLE, name))
        if old and (is_a_list or not await self._drop_if_unused(old)):
            return 0
        if len(self._made()) >= request.most:
            with_rows = {table.name for table in self._context.sizes.tables if table.row_count}
            empty = (t for t in self._made() if t.key.name not in with_rows and self._is_free(t))
            for table in islice(empty, _MOST_DROPPED_AT_ONCE):
                await self._drop_if_unused(table)
        if len(self._made()) >= request.most:
            cause = f"commands have made {request.most} tables already, which is MaxAutoTables"
            raise UniformError(Code.TOO_LARGE, f"cannot make '{brief(name)}': {cause}")
        await self._edit(st.Create(Kind.TABLE, name, Spec("", request.block, is_on_demand=True)))
        return 1

    def _made(self) -> list[Definition]:
        return [t for t in self._definitions.by_kind[Kind.TABLE].values() if t.spec.is_on_demand]

    def _is_free(self, table: Definition) -> bool:
        """Whether it is a list that nothing but its own rows would be lost with."""
        options = table.options
        has_more = options.stream or options.group_of or options.dedup_key or options.buffer_size
        is_used = self._definitions.linked(Link.USES, table.key.name)
        return table.spec.is_on_demand and not (has_more or is_used)

    async def _drop_if_unused(self, table: Definition) -> bool:
        name, ask = table.key.name, self._applier.tables.ask
        if not self._is_free(table):
            return False
        inserted = from_json((await ask(TableStatus(name))).rows[0])["Inserted"]
        # Rows that were popped by then return, if their reply is never sent.
        if any(client.may_return_rows_to(name) for client in self._applier.servers.clients()):
            return False
        if not (await ask(Retire(name, inserted))).count:
            return False
        await self._edit(st.Drop(Kind.TABLE, name))
        return True


def _check_name(name: str) -> None:
    is_reserved = name.startswith(("@", "$")) or name.endswith(FIFO_SUFFIX)
    if is_reserved or not (0 < len(name) <= MAX_NAME_CHARS and name.isprintable()):
        rule = f"1 to {MAX_NAME_CHARS} printable characters, no @ or $ first, and no {FIFO_SUFFIX}"
        raise UniformError(Code.BAD_VALUE, f"cannot make '{brief(name)}': a key has {rule} last")
