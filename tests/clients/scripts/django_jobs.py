"""Django, as its manual shows it. Takes the ports of a server and of a PeekOnly one."""

import io
import sys
import uuid
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import django
from django.conf import settings
from django.core.management import call_command
from django.db import DatabaseError, IntegrityError, connection, connections, models, transaction
from django.db.models import Value
from django.db.models.functions import Cast, Coalesce, Concat, Now, Upper

DATABASE = {"ENGINE": "django.db.backends.mysql", "NAME": "app", "HOST": "127.0.0.1"}
ports = dict(zip(("default", "browse"), sys.argv[1:], strict=True))
settings.configure(DATABASES={name: DATABASE | {"PORT": port} for name, port in ports.items()})
django.setup()


class Job(models.Model):
    kind = models.CharField(max_length=20, db_index=True)
    token = models.UUIDField(null=True, unique=True)
    tries = models.PositiveIntegerField(db_default=3)
    is_urgent = models.BooleanField(default=False)
    payload = models.JSONField(null=True)
    price = models.DecimalField(max_digits=8, decimal_places=2, null=True)
    share = models.FloatField(null=True)
    raw = models.BinaryField(null=True)
    note = models.TextField(default="")
    day = models.DateField(null=True)
    hour = models.TimeField(null=True)
    lasts = models.DurationField(null=True)
    due = models.DateTimeField(null=True)
    made = models.DateTimeField(db_default=Now())
    u_run_at = models.DateTimeField(null=True)

    class Meta:
        app_label = "django"

    def __str__(self):
        return self.kind


def refusal(error, call, *arguments, **options):
    try:
        call(*arguments, **options)
    except error as refused:
        return str(refused)
    raise AssertionError("it was not refused")


with connection.schema_editor() as editor:
    editor.create_model(Job)
assert "django_job" in connection.introspection.table_names()

VALUES = {
    "kind": "it's \N{GRINNING FACE}",
    "token": uuid.uuid4(),
    "is_urgent": True,
    "payload": {"to": ["a", None], "n": 1.5},
    "price": Decimal("12.50"),
    "share": 0.1,
    "raw": b"\xff\0'",
    "day": date(2024, 2, 29),
    "hour": time(9, 30, 0, 5),
    "lasts": timedelta(days=2),
    "due": datetime(2024, 1, 2, 3, 4, 5, 678, UTC),
}
jobs = Job.objects
assert jobs.create(**VALUES).pk == 1
assert "Duplicate key" in refusal(IntegrityError, jobs.create, **VALUES)
jobs.bulk_create([Job(**VALUES)], ignore_conflicts=True)
assert "does not fit column kind" in refusal(DatabaseError, jobs.create, kind="x" * 21)
upsert = {"update_conflicts": True, "update_fields": ["kind"]}
assert "ON DUPLICATE KEY" in refusal(DatabaseError, jobs.bulk_create, [Job()], **upsert)
assert jobs.using("browse").get().kind == VALUES["kind"]
[job] = jobs.filter(due=VALUES["due"])[:1]
assert {name: getattr(job, name) for name in VALUES} == VALUES
assert (job.tries, abs(datetime.now(UTC) - job.made) < timedelta(minutes=5)) == (3, True)

Job(kind="saved", payload="text").save()
Job(pk=100, kind="numbered").save()
with transaction.atomic():
    assert jobs.create(kind="atomic").pk == 101
assert jobs.get_or_create(kind="found")[1]
jobs.bulk_create([Job(kind="bulk", tries=n) if n % 2 else Job(kind="bulk") for n in range(3000)])
jobs.create(kind=Upper(Concat(Value("a"), Coalesce(None, Value("b")))), tries=Value(2) * 3 + 1)
jobs.create(kind=Cast(7, models.CharField()), due=Now() + timedelta(days=1))
jobs.create(kind="later", u_run_at=Now() + timedelta(hours=1))
with connection.cursor() as cursor:
    cursor.executemany(
        "INSERT INTO django_job (kind, is_urgent, note) VALUES (%s, 0, '')", [("raw",), ("raw",)]
    )
assert [job.tries for job in jobs.filter(kind="bulk")] == [n if n % 2 else 3 for n in range(3000)]
assert jobs.count() == 8

call_command("inspectdb", "django_job", database="browse", stdout=(model := io.StringIO()))
assert "token = models.CharField(unique=True, max_length=32" in model.getvalue(), model.getvalue()
assert "django_job" in connections["browse"].introspection.table_names()

taken = list(jobs.all())
kinds = ["saved", "numbered", "atomic", "found", "AB", "7", "raw", "raw"]
assert ([job.kind for job in taken], taken[0].payload, taken[4].tries) == (kinds, "text", 7)
assert timedelta(hours=23) < taken[5].due - taken[5].made <= timedelta(days=1)
print("done")
