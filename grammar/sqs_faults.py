"""Refusals that have a name in SQS. To any other protocol they are ordinary ones."""

from uniform.grammar.errors import Code, UniformError

NO_QUEUE_CODE = "AWS.SimpleQueueService.NonExistentQueue"


class Fault(UniformError):
    """`shape` is the error's name in AWS's service model."""

    def __init__(self, shape: str, cause: str, about: str | None = None) -> None:
        super().__init__(Code.BAD_OPTION, cause, about)
        self.shape = shape


class Throttled(Fault):
    def __init__(self, seconds: float) -> None:
        super().__init__("Throttling", "the queue's rate limit is spent; try again later")
        self.seconds = seconds


def invalid(cause: str) -> Fault:
    return Fault("InvalidParameterValueException", cause)


def missing(parameter: str) -> Fault:
    cause = f"the request must contain the parameter {parameter}"
    return Fault("MissingRequiredParameterException", cause)
