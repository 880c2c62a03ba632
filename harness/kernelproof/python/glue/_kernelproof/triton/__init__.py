"""Adapts triton to the virtual GPU."""


def install() -> None:
    raise NotImplementedError("triton does not run on the virtual GPU yet")
