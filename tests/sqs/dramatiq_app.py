import os
from pathlib import Path

import dramatiq
from dramatiq.middleware import Retries
from dramatiq_sqs import SQSBroker

dramatiq.set_broker(
    SQSBroker(
        middleware=[Retries(min_backoff=1, max_backoff=1)],
        endpoint_url=os.environ["BROKER"],
        region_name="us-east-1",
        aws_access_key_id="dummy",
        aws_secret_access_key="dummy",
    )
)


@dramatiq.actor(queue_name="dramatiq")
def write(path, text):
    """It fails the first time."""
    if not Path(path).exists():
        Path(path).touch()
        raise RuntimeError("not yet")
    Path(path).write_text(text)
