"""Works through playbooks/job-queue.uniform's jobs: python examples/consumer.py [PORT]"""

import json
import sys

import redis

uniform = redis.Redis("127.0.0.1", int(sys.argv[1]) if sys.argv[1:] else 6379)

while True:
    # The wait is shorter than redis-py's socket timeout of five seconds.
    for row in uniform.execute_command("SELECT * FROM jobs LIMIT 1 LEASE 30000 WAIT 4000"):
        job = json.loads(row)
        try:
            print(f"Hello, {job['name']}", flush=True)
        except KeyError:
            backoff_ms = 50 * 2 ** job["u_attempt"]
            uniform.execute_command("NACK", "jobs", job["u_receipt"], "DELAY", backoff_ms)
        else:
            uniform.execute_command("ACK", "jobs", job["u_receipt"])
