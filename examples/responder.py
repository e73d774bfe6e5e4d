"""Answers playbooks/request-response.uniform's requests: python examples/responder.py [PORT]"""

import json
import sys
from base64 import b64decode, b64encode

import redis

uniform = redis.Redis("127.0.0.1", int(sys.argv[1]) if sys.argv[1:] else 6379)

while True:
    if popped := uniform.blpop(["requests"], 4):
        request = json.loads(popped[1])
        reply = {
            "u_reply_id": request["u_id"],
            "Content_Type": "text/plain",
            "u_body": b64encode(b64decode(request["u_body"]).upper()).decode(),
        }
        uniform.rpush("responses", json.dumps(reply))
