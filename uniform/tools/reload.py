"""`uniform reload` and `uniform diff`."""

import msgspec

from uniform.client.blocking import Client
from uniform.grammar.definitions import Difference


def reload(client: Client, is_dry: bool) -> None:
    rows = client.run("EXPLAIN RELOAD" if is_dry else "RELOAD")
    assert isinstance(rows, list)
    differences = [msgspec.json.decode(row, type=Difference) for row in rows]
    for difference in differences:
        print(difference)
    if all(each.action == "keep" for each in differences):
        print("nothing to change")
