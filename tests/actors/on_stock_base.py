"""Drives a table on one of Thespian's own bases, and prints what it answered."""

import json
import sys

from thespian.actors import ActorSystem

from uniform.actors.messages import requests as msg
from uniform.actors.messages.envelopes import Batch, Wait
from uniform.actors.runtime.clock import Clock
from uniform.actors.table.actor import TableActor
from uniform.actors.table.opening import OpenTable
from uniform.grammar.options.tables import IndexOptions, TableOptions
from uniform.grammar.parsing.parser import parse


def serve(system):
    table = system.createActor(TableActor)
    system.tell(table, OpenTable("t", TableOptions(size=2), Clock()))
    statements = [
        msg.AddIndex("t", "i", IndexOptions(table="t", key="n")),
        parse("INSERT INTO t (n) VALUES (1), (2)"),
        parse("INSERT INTO t (n) VALUES (3)"),
        parse("SELECT n FROM t WHERE n > 1"),
    ]
    *_, refused, popped = system.ask(table, Batch(statements), 20).value
    waited = system.ask(table, Wait(1, parse("SELECT n FROM t")), 20).value
    return {
        "popped": list(map(json.loads, popped.rows)),
        "refused": refused.code.name,
        "waited": list(map(json.loads, waited.rows)),
    }


if __name__ == "__main__":
    stock = ActorSystem(sys.argv[1])
    try:
        print(json.dumps(serve(stock)))
    finally:
        stock.shutdown()
