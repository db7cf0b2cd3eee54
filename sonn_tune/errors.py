"""The exceptions that callers handle."""


class InputError(ValueError):
    """Invalid input that the user can correct. The message names the cause and the remedy."""


class DivergedError(ArithmeticError):
    """Training produced no network, because no first-layer candidate has a finite loss."""


class SearchError(RuntimeError):
    """Trials or workers fail repeatedly, for a reason other than the study's settings."""


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether `error` is a failed allocation, which torch raises as a RuntimeError."""
    mentions_memory = "can't allocate memory" in str(error) or "out of memory" in str(error)
    return isinstance(error, MemoryError) or (isinstance(error, RuntimeError) and mentions_memory)


OUT_OF_MEMORY_MESSAGE = "Out of memory: use fewer workers, fewer rows or a machine with more memory"
