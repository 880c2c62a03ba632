"""Adapts torch to the virtual GPU."""


def install() -> None:
    raise NotImplementedError("torch does not run on the virtual GPU yet")
