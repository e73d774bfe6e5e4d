"""Leases rows, works on them and acknowledges them, and prints each step, until it is killed."""

import json
import os
import sys

protocol, port, table = sys.argv[1:]
lease = f"SELECT n FROM {table} LIMIT 20 LEASE 300 WAIT 1000"

if protocol == "resp":
    import redis

    client = redis.Redis("127.0.0.1", int(port))

    def take():
        return [json.loads(row) for row in client.execute_command(lease)]

    def ack(receipt):
        return client.execute_command("ACK", table, receipt)
else:
    import pymysql

    connection = pymysql.connect(host="127.0.0.1", port=int(port))
    cursor = connection.cursor(pymysql.cursors.DictCursor)

    def take():
        cursor.execute(lease)
        return cursor.fetchall()

    def ack(receipt):
        return cursor.execute(f"ACK {table} %s", [receipt])


while True:
    for row in take():
        # The work comes first, as it would in a real consumer.
        os.write(1, f"worked {row['n']} {row['u_attempt']}\n".encode())
        if ack(row["u_receipt"]):
            os.write(1, f"acked {row['n']} {row['u_attempt']}\n".encode())
