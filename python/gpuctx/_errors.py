"""Statuses as exceptions."""


class Error(RuntimeError):
    """A call failed. `status` is the C enumerator's name, as "GPUCTX_ERR_INVALID"."""

    def __init__(self, message: str, status: str = "GPUCTX_ERR_STATE") -> None:
        super().__init__(message)
        self.status = status


class OutOfMemoryError(Error, MemoryError):
    """The device is full, or option `device_limit` is reached."""
