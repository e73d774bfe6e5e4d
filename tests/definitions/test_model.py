"""Random live changes, edits of the playbook, reloads and crashes, beside a model of the rule."""

import json
import random
from copy import deepcopy

import pytest

from tests.definitions.service import Service
from tests.journal.test_folder import compact

PASSWORDS = ["pw-one", "pw-two", "pw-three"]
FIXED = "CREATE TABLE base; CREATE USER root ({Password: 'pw-root', Role: 'admin'});"
# For each kind: how one is made, the options that it must have, and those that vary, default first.
KINDS = {
    "TABLE": ("CREATE TABLE", {}, {"Size": [1000, 5, 7], "AgingMs": [60000, 1, 2]}),
    "PROC": (
        "CREATE PROC READ_ONLY",
        {"Src": "base"},
        {"Enabled": [True, False], "PostWaitMs": [0, 1, 2]},
    ),
    "WORKER": (
        "START WORKER EXEC_QUERY",
        {"Table": "base", "ExecQuery": "LLEN base"},
        {"Paused": [False, True], "Burst": [1, 2, 3]},
    ),
    "SERVER": (
        "CREATE SERVER REDIS",
        {"Bind": "127.0.0.1:0"},
        {"TimeoutMs": [60000, 1, 2], "Anonymous": ["", "read"]},
    ),
    "USER": (
        "CREATE USER",
        {"Password": PASSWORDS, "Role": ["read", "write"]},
        {"SecondPassword": ["", *PASSWORDS], "Tables": ["*", "a", "b"]},
    ),
}
KEYS = [(kind, name) for kind in KINDS for name in "ab"]


def create(key, options):
    return f"{KINDS[key[0]][0]} {key[1]} ({json.dumps(options)});"


class World:
    def __init__(self, folder, seed):
        self.random = random.Random(seed)
        # What the file says, what it said when it was last applied, and what should be in force.
        self.file, self.applied, self.live = {}, {}, {}
        self.roles = {"file": None, "applied": None, "live": None}
        self.with_rows = set()
        self.service = Service(folder, self.text())

    def text(self):
        role = f"SET ROLE '{self.roles['file']}';" if self.roles["file"] else ""
        return "\n".join([FIXED, role, *map(create, self.file, self.file.values())])

    def fresh(self, kind):
        _, required, optional = KINDS[kind]
        pick = self.random.choice
        given = {n: pick(each) if isinstance(each, list) else each for n, each in required.items()}
        return given | {n: pick(each) for n, each in optional.items() if pick([0, 1])}

    def one_option(self, kind):
        _, required, optional = KINDS[kind]
        choices = {n: each for n, each in (required | optional).items() if isinstance(each, list)}
        name = self.random.choice(list(choices))
        return name, self.random.choice(choices[name])

    def change_live(self):
        kind, name = key = self.random.choice(KEYS)
        if key not in self.live:
            self.live[key] = self.fresh(kind)
            self.service.run(create(key, self.live[key]))
        elif self.random.random() < 0.3:
            self.service.run(f"DROP {kind} {name}")
            self.with_rows.discard(key)
            del self.live[key]
        else:
            option, value = self.one_option(kind)
            self.service.run(f"ALTER {kind} {name} ({json.dumps({option: value})})")
            self.live[key][option] = value

    def edit_file(self):
        key = self.random.choice(KEYS)
        option, value = self.one_option(key[0])
        if key not in self.file:
            self.file[key] = self.fresh(key[0])
        elif (chance := self.random.random()) < 0.25:
            del self.file[key]
        elif chance < 0.5 and option in KINDS[key[0]][2]:
            self.file[key].pop(option, None)
        else:
            self.file[key][option] = value

    def change_role(self):
        if self.random.random() < 0.5:
            self.roles["file"] = self.random.choice([None, "x", "y"])
        else:
            self.roles["live"] = self.random.choice(["x", "z"])
            self.service.run(f"SET ROLE '{self.roles['live']}'")

    def push(self):
        key = ("TABLE", self.random.choice("ab"))
        if key in self.live and key not in self.with_rows:
            self.service.push(key[1], {"u_delay_ms": self.random.choice([0, 10**9])})
            self.with_rows.add(key)

    def compact(self):
        self.service.advance(1100)
        compact(self.service)

    def reload(self):
        self.service.reloaded(self.text())
        self.follow_the_rule()

    def crash(self):
        self.service = self.service.restarted(self.text())
        self.follow_the_rule()

    def follow_the_rule(self):
        for key in KEYS:
            old, new = self.applied.get(key), self.file.get(key)
            if new is None and old is not None and key not in self.with_rows:
                self.live.pop(key, None)
            elif new is not None and old is None:
                self.live[key] = self.live.get(key, {}) | new
            elif new is not None and key in self.live:
                kept = {n: v for n, v in self.live[key].items() if n in new or n not in old}
                self.live[key] = kept | {n: v for n, v in new.items() if old.get(n, ()) != v}
        if self.roles["file"] != self.roles["applied"]:
            self.roles = dict.fromkeys(self.roles, self.roles["file"])
        self.applied = deepcopy(self.file)

    def check(self):
        service, found = self.service, {}
        for kind in KINDS:
            found |= {(kind, row["Name"]): row for row in service.run(f"SHOW {kind}S")}
        assert found.keys() - {("TABLE", "base"), ("USER", "root")} == self.live.keys()
        for key, given in self.live.items():
            expected = {name: each[0] for name, each in KINDS[key[0]][2].items()} | given
            expected = {n: v for n, v in expected.items() if not n.endswith("Password")}
            assert {name: found[key][name] for name in expected} == expected, key
        for key in self.with_rows:
            assert found[key]["Ready"] + found[key]["Delayed"] == 1
        for name in "ab":
            user = self.live.get(("USER", name), {})
            allowed = {user.get("Password"), user.get("SecondPassword")} - {None, ""}
            assert {each for each in PASSWORDS if service.lets_in(name, each)} == allowed
        assert service.run("SELECT @@role AS r") == [{"r": self.roles["live"] or ""}]
        journal = b"".join(data for name, data in service.on_disk.items() if name != "secrets")
        assert b"pw-" not in journal


@pytest.mark.parametrize("seed", range(8))
def test_the_definitions_are_always_those_that_the_rule_gives(tmp_path, seed):
    world = World(tmp_path, seed)
    steps = {
        World.change_live: 10,
        World.edit_file: 10,
        World.change_role: 2,
        World.push: 2,
        World.compact: 1,
        World.reload: 3,
        World.crash: 3,
    }
    for step in world.random.choices(list(steps), list(steps.values()), k=120):
        step(world)
        if step is not World.edit_file:
            world.check()
