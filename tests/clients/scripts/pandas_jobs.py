"""pandas. Takes the ports of a server and of a PeekOnly one."""

import sys

import pandas as pd
import sqlalchemy as sa
from pandas.testing import assert_frame_equal

queue, browse = (sa.create_engine(f"mysql+pymysql://a@127.0.0.1:{p}/app") for p in sys.argv[1:])
frame = pd.DataFrame(
    {
        "n": range(1500),
        "kind": ["it's", None, "\N{GRINNING FACE}"] * 500,
        "share": [0.1, None, 1e300] * 500,
        "is_urgent": [True, False, True] * 500,
        "due": pd.to_datetime(["2024-01-02 03:04:05", None, "1999-12-31 00:00:00"] * 500),
    }
)
columns = list(frame)

assert frame.to_sql("pandas_job", queue) == 1500
assert "pandas_job" in sa.inspect(queue).get_table_names()
for _ in range(2):
    # As from MySQL, booleans come back as numbers.
    seen = pd.read_sql_table("pandas_job", browse).astype({"is_urgent": bool})
    assert_frame_equal(seen[columns], frame)
frame[:3].to_sql("pandas_job", queue, if_exists="append", method="multi", chunksize=2)
assert len(pd.read_sql("SELECT * FROM pandas_job", queue)) == 1503
assert set(columns) < set(pd.read_sql("SELECT * FROM pandas_job", queue))

types = {"kind": sa.String(10)}
frame[:3].to_sql("pandas_job", queue, if_exists="replace", index=False, dtype=types)
frame[3:6].to_sql("pandas_job", queue, if_exists="delete_rows", index=False)
assert list(pd.read_sql("SELECT n FROM pandas_job LIMIT 2", queue).n) == [3, 4]
assert list(pd.read_sql("pandas_job", queue).n) == [5]
print("done")
