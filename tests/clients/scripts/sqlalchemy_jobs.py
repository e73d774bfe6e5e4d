"""SQLAlchemy's ORM. Takes the ports of a server and of a PeekOnly one."""

import enum
import sys
import uuid
from datetime import datetime, time, timedelta
from decimal import Decimal

import pytest
import sqlalchemy as sa
from sqlalchemy.dialects import mysql
from sqlalchemy.ext.automap import automap_base
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

queue, browse = (sa.create_engine(f"mysql+mysqldb://a@127.0.0.1:{p}/app") for p in sys.argv[1:])


class Base(DeclarativeBase):
    pass


class Size(enum.Enum):
    small = 1
    large = 2


class Job(Base):
    __tablename__ = "sqlalchemy_job"

    id: Mapped[int] = mapped_column(primary_key=True)
    kind: Mapped[str] = mapped_column(sa.String(20), index=True, server_default="plain")
    token: Mapped[uuid.UUID | None] = mapped_column(unique=True)
    size: Mapped[Size | None]
    is_urgent: Mapped[bool] = mapped_column(default=False)
    payload: Mapped[dict | None] = mapped_column(sa.JSON)
    price: Mapped[Decimal | None] = mapped_column(sa.Numeric(8, 2))
    raw: Mapped[bytes | None]
    hour: Mapped[time | None]
    lasts: Mapped[timedelta | None]
    due: Mapped[datetime | None]
    made: Mapped[datetime] = mapped_column(server_default=sa.func.now())
    seen: Mapped[datetime] = mapped_column(default=sa.func.now())


for _ in range(2):
    Base.metadata.create_all(queue)
assert "sqlalchemy_job" in sa.inspect(queue).get_table_names()

VALUES = {
    "kind": "it's \N{GRINNING FACE}",
    "token": uuid.uuid4(),
    "size": Size.large,
    "is_urgent": True,
    "payload": {"to": ["a", None]},
    "price": Decimal("12.50"),
    "raw": b"\xff\0'",
    "hour": time(9, 30),
    "lasts": timedelta(days=2),
    "due": datetime(2024, 1, 2, 3, 4, 5),
}
with Session(queue, expire_on_commit=False) as session:
    session.add(first := Job(**VALUES))
    session.add_all(others := [Job(), Job(kind=sa.func.upper(sa.func.concat("a", "b")))])
    session.commit()
    assert [job.id for job in (first, *others)] == [1, 2, 3]
    session.execute(sa.insert(Job), [{"kind": "many"}, {"kind": "many", "is_urgent": True}])
    session.execute(sa.insert(Job).values([{"kind": "rows"}, {"kind": sa.text("DEFAULT")}]))
    session.bulk_save_objects([Job(kind="objects")])
    session.bulk_insert_mappings(Job, [{"kind": "mappings"}])
    session.merge(Job(id=50, kind="merged"))
    assert session.execute(sa.insert(Job).values(kind="key")).inserted_primary_key == (51,)
    session.execute(sa.insert(Job).prefix_with("IGNORE").values(id=1))
    session.commit()
    with pytest.raises(sa.exc.IntegrityError):
        session.execute(sa.insert(Job).values(id=1))
    with pytest.raises(sa.exc.DBAPIError, match="ON DUPLICATE KEY UPDATE is not supported"):
        session.execute(mysql.insert(Job).values(id=1).on_duplicate_key_update(kind="x"))
    with pytest.raises(sa.exc.DBAPIError, match="use REDRIVE"):
        session.execute(sa.insert(Job).from_select(["kind"], sa.select(Job.kind)))

(reflected := automap_base()).prepare(browse, reflection_options={"only": ["sqlalchemy_job"]})
with Session(browse) as session:
    assert session.get(reflected.classes.sqlalchemy_job, 1).due == VALUES["due"]

with Session(queue) as session:
    job = session.query(Job).first()
    assert {name: getattr(job, name) for name in VALUES} == VALUES
    assert abs(job.made - job.seen) < timedelta(seconds=2)
    kinds = ["plain", "AB", "many", "many", "rows", "plain", "objects", "mappings", "merged", "key"]
    assert [job.kind for job in session.scalars(sa.select(Job))] == kinds
print("done")
