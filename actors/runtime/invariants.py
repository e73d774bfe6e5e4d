"""What happens when Uniform finds its own state to be wrong."""


class BrokenInvariant(BaseException):
    """It stops the process, whose journal is still sound. To carry on could lose rows, or leave
    every write hanging. It is no Exception, so that no handler takes it for a failed statement."""


def require(holds: bool, invariant: str) -> None:
    if not holds:
        raise BrokenInvariant(invariant)
