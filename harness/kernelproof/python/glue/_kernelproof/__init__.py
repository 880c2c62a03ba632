"""Makes PyTorch, Triton and CuPy run on the virtual GPU, by adapting each when the program imports it.

Every Python process under `kernelproof exec` loads this file, so it imports only what Python has loaded already.
"""

from __future__ import annotations

import sys

TYPE_CHECKING = False  # `typing` is slow to import.
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType

# Each has a module of the same name in this package, with a function `install()`.
LIBRARIES = ("torch", "triton", "cupy")


class ImportHooks:
    """A finder for `sys.meta_path` that calls functions once a module has been executed."""

    def __init__(self) -> None:
        self.waiting: dict[str, list[Callable[[], None]]] = {}

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in self.waiting:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (finder.find_spec(name, path, target) for finder in later if hasattr(finder, "find_spec"))
        spec = next(filter(None, specs), None)
        if spec is None or spec.loader is None:
            return spec
        execute = spec.loader.exec_module

        def execute_and_adapt(module: ModuleType) -> None:
            execute(module)
            for adapt in self.waiting.pop(module.__name__, []):
                adapt()

        # The loader stays the same object, since tools such as `importlib.resources` go by its type.
        vars(spec.loader)["exec_module"] = execute_and_adapt
        return spec


_hooks = ImportHooks()


def after_import(name: str, adapt: Callable[[], None]) -> None:
    """Calls `adapt` when the module `name` has been imported, which may be now."""
    if name in sys.modules:
        adapt()
    else:
        _hooks.waiting.setdefault(name, []).append(adapt)


def _adapt(library: str) -> None:
    from importlib import import_module

    import_module("_kernelproof.process").install()
    import_module(f"_kernelproof.{library}").install()


def install() -> None:
    """Adds the import hooks. A second call does nothing."""
    if _hooks in sys.meta_path:
        return
    sys.meta_path.insert(0, _hooks)
    for library in LIBRARIES:
        after_import(library, lambda library=library: _adapt(library))  # type: ignore[misc]
