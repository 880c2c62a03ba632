"""Calls the user's functions for a worker. `mod.rs` defines the requests, and `interpreter.rs` the replies."""

from __future__ import annotations

import contextlib
import ctypes
import dis
import functools
import gc
import importlib
import importlib.util
import inspect
import json
import math
import os
import socket
import sys
import threading
import time
import traceback
import types
from collections.abc import Callable, Iterator
from typing import Any

SETUP = json.loads(sys.argv.pop())
DTYPES = SETUP["dtypes"]
# While the function is inside one of these modules, it is not hanging.
BUILDERS = (
    "importlib._bootstrap",
    "subprocess",
    "torch.utils.cpp_extension",
    "torch._dynamo.convert_frame",
    "torch._inductor.compile_fx",
    "triton.compiler",
    "triton.runtime.autotuner",
    "triton.runtime.build",
    "cupy.cuda.compiler",
    "numba.core.compiler",
)
# These exceptions show a bug even if a `raise` statement made them. Triton's and CuPy's are known by name.
BUGS = (NameError, AttributeError, ImportError, SyntaxError, RecursionError, SystemError)
COMPILE_ERRORS = ("CompilationError", "CompileException")
# A huge example's tensors are made only where they are touched, and an operator on the CPU would touch them all.
MAX_OPERATOR_BYTES = 1 << 29
Spec = dict[str, Any]


class Mistake(Exception):
    """The case and the file do not go together."""


class Mismatch(Exception):
    """A result has another shape or dtype than its tensor."""


class Refusal(Exception):
    """The function raised an exception on purpose."""


class TooLarge(Exception):
    """An operator that the CPU runs for the virtual GPU was given more than the host should hold."""


def modules_on_stack(thread: int) -> list[str]:
    """Before Python 3.12, to look at a frame may start a collection, in which its thread may run on and free it."""
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        return [
            str(frame.f_globals.get("__name__")) for frame, _ in traceback.walk_stack(sys._current_frames()[thread])
        ]
    finally:
        if was_collecting:
            gc.enable()


class BuildClock:
    """Tells the worker's parent, by marks in the output, which time went into imports and builds."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.loading = self.building = True
        threading.Thread(target=self.watch, args=[threading.get_ident()], daemon=True).start()

    def watch(self, thread: int) -> None:
        while True:
            time.sleep(0.1)
            with self.lock:
                modules = modules_on_stack(thread)
                self.mark(self.loading or any(module.startswith(BUILDERS) for module in modules))

    def set_loading(self, loading: bool) -> None:
        with self.lock:
            self.loading = loading
            self.mark(loading)

    def mark(self, building: bool) -> None:
        if building != self.building:
            self.building = building
            os.write(1, f"{SETUP['marks'][not building]}\n".encode())


class Pointer:
    """Device memory, as any library with the CUDA Array Interface takes it."""

    def __init__(self, address: int, typestr: str, shape: list[int], strides: list[int], stream: int | None) -> None:
        self.__cuda_array_interface__ = {
            "version": 3,
            "data": (address if all(shape) else 0, False),
            "typestr": typestr,
            "shape": tuple(shape),
            "strides": tuple(strides),
            "stream": stream,
        }


class Plain:
    """A launcher's tensors, where its file uses neither PyTorch nor CuPy."""

    def dtype(self, name: str) -> Any:
        return name

    def tensor(self, spec: Spec, stream: int) -> Any:
        # The interface writes the legacy default stream as 1.
        return Pointer(
            spec["memory"]["address"], typestr(spec["dtype"]), spec["shape"], byte_strides(spec), stream or 1
        )

    def stream(self, gpu: Spec) -> contextlib.AbstractContextManager[Any]:
        """Makes the caller's stream the library's current one, but not for a later case that uses another library."""
        return contextlib.nullcontext()

    def store(self, result: Any, tensor: Any, spec: Spec, gpu: Spec) -> None:
        raise Mistake("only a PyTorch or CuPy launcher can return tensors; pass the `out` tensors as parameters")


class Torch(Plain):
    def __init__(self) -> None:
        self.torch: Any = importlib.import_module("torch")
        if not self.torch.cuda.is_available():
            raise Mistake(f"the PyTorch of {sys.executable} cannot use this GPU")
        self.torch.cuda.init()

    @staticmethod
    def use_heap(torch: Any) -> None:
        if torch.version.cuda:
            allocate, free, (begin_pool, end_pool, release_pool), _ = SETUP["heap"]
            allocator = torch._C._cuda_customAllocator(allocate, free)
            allocator.set_begin_allocate_to_pool(begin_pool)
            allocator.set_end_allocate_to_pool_fn(end_pool)
            allocator.set_release_pool(release_pool)
            torch._C._cuda_changeCurrentAllocator(allocator)

    def dtype(self, name: str) -> Any:
        return getattr(self.torch, DTYPES[name]["name"])

    def tensor(self, spec: Spec, stream: int) -> Any:
        dtype, memory = self.dtype(spec["dtype"]), spec["memory"]
        if memory["bytes"] == 0:
            return self.torch.empty_strided(spec["shape"], memory["strides"], dtype=dtype, device=memory["device"])
        # The interface has no bf16, so this passes bytes. It needs no stream, as the caller's is made current.
        pointer = Pointer(memory["address"], "|u1", [memory["bytes"]], [1], None)
        whole = self.torch.as_tensor(pointer, device=memory["device"])
        return whole.view(dtype).as_strided(spec["shape"], memory["strides"])

    @contextlib.contextmanager
    def stream(self, gpu: Spec) -> Iterator[None]:
        cuda, device = self.torch.cuda, gpu["device"]
        cuda.set_stream(cuda.ExternalStream(gpu["stream"], device) if gpu["stream"] else cuda.default_stream(device))
        try:
            yield
        finally:
            cuda.set_stream(cuda.default_stream(device))

    def store(self, result: Any, tensor: Any, spec: Spec, gpu: Spec) -> None:
        result = reshaped(self.torch.as_tensor(result).detach(), spec, tensor.dtype)
        is_alike = result.device == tensor.device and result.is_contiguous() and tensor.is_contiguous()
        if "glue" in gpu and is_alike and not result.is_neg():
            # The virtual GPU copies lazily, where `copy_` would take a huge tensor through the host.
            words = map(ctypes.c_uint64, [tensor.data_ptr(), result.data_ptr(), tensor.nbytes, gpu["stream"]])
            with self.torch.cuda.device(gpu["device"]):
                driver().cuMemcpyDtoDAsync_v2(*words)
        else:
            tensor.copy_(result)


class CuPy(Plain):
    def __init__(self) -> None:
        self.cupy: Any = importlib.import_module("cupy")

    @staticmethod
    def use_heap(cupy: Any) -> None:
        word, integer = ctypes.c_uint64, ctypes.c_int
        take = ctypes.CFUNCTYPE(word, word, integer, word)(SETUP["heap"][0])
        give = ctypes.CFUNCTYPE(None, word, word, integer, word)(SETUP["heap"][1])
        notice_capture = ctypes.CFUNCTYPE(None, word)(SETUP["heap"][3])

        def allocate(size: int, device: int) -> int:
            address: int = take(size, device, cupy.cuda.get_current_stream().ptr)
            if size and not address:
                raise MemoryError(f"cannot allocate {size} bytes on the device")
            return address

        def free(address: int, device: int) -> None:
            # A capture may free an array before it has allocated any.
            notice_capture(cupy.cuda.get_current_stream().ptr)
            give(address, 0, device, 0)

        cupy.cuda.set_allocator(cupy.cuda.PythonFunctionAllocator(allocate, free).malloc)

    def dtype(self, name: str) -> Any:
        own = DTYPES[name]["name"]
        return self.cupy.dtype(getattr(require("ml_dtypes"), own) if "V" in typestr(name) else own)

    def tensor(self, spec: Spec, stream: int) -> Any:
        cuda, dtype, memory = self.cupy.cuda, self.dtype(spec["dtype"]), spec["memory"]
        if memory["bytes"] == 0:
            with cuda.Device(memory["device"]):
                return self.cupy.empty(spec["shape"], dtype)
        whole = cuda.UnownedMemory(memory["address"], memory["bytes"], None, memory["device"])
        return self.cupy.ndarray(spec["shape"], dtype, cuda.MemoryPointer(whole, 0), tuple(byte_strides(spec)))

    @contextlib.contextmanager
    def stream(self, gpu: Spec) -> Iterator[None]:
        cuda = self.cupy.cuda
        stream = cuda.ExternalStream(gpu["stream"], gpu["device"]) if gpu["stream"] else cuda.Stream.null
        # A `with` in the launcher goes back to the stream that was last entered, and forgets one that was only `use`d.
        with cuda.Device(gpu["device"]):
            stream.__enter__()
        try:
            yield
        finally:
            with cuda.Device(gpu["device"]):
                stream.__exit__(None, None, None)

    def store(self, result: Any, tensor: Any, spec: Spec, gpu: Spec) -> None:
        with tensor.device:
            self.cupy.copyto(tensor, reshaped(self.cupy.asarray(result), spec, tensor.dtype))


LIBRARIES: dict[str, Any] = {"torch": Torch, "cupy": CuPy}


class AllocatorHook:
    """Gives a library the worker's allocator as soon as it is imported, which is before it can have allocated."""

    def __init__(self) -> None:
        self.waiting = set(LIBRARIES)

    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        if name not in self.waiting:
            return None
        others = (finder.find_spec(name, path, target) for finder in sys.meta_path if finder is not self)
        spec: Any = next(filter(None, others), None)
        if spec is not None and spec.loader is not None:
            execute = spec.loader.exec_module

            def execute_and_equip(module: types.ModuleType) -> None:
                execute(module)
                if module.__name__ == name:
                    self.waiting.discard(name)
                    LIBRARIES[name].use_heap(module)

            spec.loader.exec_module = execute_and_equip
        return spec


def typestr(dtype: str) -> str:
    """The dtype in the array interface. A float that NumPy lacks is opaque bytes there."""
    name, kind, size = (DTYPES[dtype][key] for key in ("name", "kind", "size"))
    is_foreign = kind == "f" and name != f"float{8 * size}"
    return f"{'|' if size == 1 else '<'}{'V' if is_foreign else kind}{size}"


def byte_strides(spec: Spec) -> list[int]:
    return [stride * DTYPES[spec["dtype"]]["size"] for stride in spec["memory"]["strides"]]


def require(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise Mistake(
            f"{sys.executable} cannot import {name} ({error}); install it, or set KERNELPROOF_PYTHON"
        ) from None


def reshaped(result: Any, spec: Spec, dtype: Any = None) -> Any:
    """The result in the shape of its tensor, from which it may differ by dimensions of one."""
    if [size for size in result.shape if size != 1] != [size for size in spec["shape"] if size != 1]:
        raise Mismatch(f"the result for `{spec['name']}` has shape {list(result.shape)}, not {spec['shape']}")
    if dtype is not None and result.dtype != dtype:
        raise Mismatch(f"the result for `{spec['name']}` holds {result.dtype}, not {dtype}")
    return result.reshape(spec["shape"])


class Files:
    """The user's files. Each imports from its own folder, and two folders may each have a module of one name."""

    def __init__(self) -> None:
        self.folder = ""
        self.set_aside: dict[str, dict[str, types.ModuleType]] = {}
        self.loaded: dict[str, types.ModuleType] = {}
        # Why a library could not be imported ahead of them. A second try might succeed, with the library half adapted.
        self.failed_import: BaseException | None = None
        # `python -c` puts the current folder there.
        sys.path[:] = filter(None, sys.path)

    def enter(self, folder: str) -> None:
        if folder == self.folder:
            return
        # A run leaves no __pycache__ in the user's tree.
        sys.dont_write_bytecode = True
        if self.folder:
            sys.path.remove(self.folder)
            own = [name for name, module in list(sys.modules.items()) if self.is_neighbour(name, module)]
            self.set_aside[self.folder] = {name: sys.modules.pop(name) for name in own}
        self.folder = folder
        sys.path.insert(0, folder)
        sys.modules.update(self.set_aside.pop(folder, {}))

    def is_neighbour(self, name: str, module: types.ModuleType) -> bool:
        stem = os.path.join(self.folder, name.partition(".")[0])
        return str(inspect.getattr_static(module, "__file__", "")).startswith((f"{stem}.", f"{stem}/"))

    def load(self, path: str) -> types.ModuleType:
        if self.failed_import:
            raise self.failed_import
        if path not in self.loaded:
            module = types.ModuleType(f"kernelproof_{len(self.loaded)}")
            module.__file__ = path
            sys.modules[module.__name__] = module
            with open(path, "rb") as file:
                exec(compile(file.read(), path, "exec", dont_inherit=True), vars(module))  # noqa: S102
            self.loaded[path] = module
        return self.loaded[path]


def library_of(function: Any, module: types.ModuleType, choices: list[str]) -> str | None:
    """The first choice that the function's annotations name, or else that it is part of, or else that its file uses."""

    def package(thing: Any) -> str:
        name = thing.__name__ if isinstance(thing, types.ModuleType) else getattr(thing, "__module__", "")
        return str(name).partition(".")[0]

    annotated = set()
    for annotation in getattr(function, "__annotations__", {}).values():
        if isinstance(annotation, str):
            with contextlib.suppress(Exception):
                annotation = eval(annotation, vars(module))
        annotated |= {package(part) for part in (annotation, *getattr(annotation, "__args__", ()))}
    evidence = [annotated, {package(function)}, {package(thing) for thing in list(vars(module).values())}]
    return next((choice for packages in evidence for choice in choices if choice in packages), None)


@functools.cache
def prepare(file: str, name: str, on_gpu: bool) -> tuple[Callable[..., Any], Any]:
    """The function, and the library whose tensors it takes."""
    CLOCK.set_loading(True)
    try:
        module = FILES.load(file)
        try:
            function: Any = functools.reduce(getattr, name.split("."), module)
        except AttributeError:
            raise Mistake(f"{file} has no `{name}`") from None
        if not on_gpu:
            require("numpy")
            return function, require(library_of(function, module, ["numpy", "torch"]) or "numpy")
        library = library_of(function, module, list(LIBRARIES))
        # A file may import only the user's own package, which imports the library.
        library = library or next((choice for choice in LIBRARIES if choice in sys.modules), None)
        return function, LIBRARIES[library]() if library else Plain()
    except Mistake:
        raise
    except BaseException as error:  # noqa: BLE001
        raise Mistake(f"cannot load {file}: {describe(error)}") from None
    finally:
        CLOCK.set_loading(False)


def arguments(request: Spec, tensor: Callable[[int], Any], dtype: Callable[[str], Any]) -> list[Any]:
    kinds: dict[str, Callable[[Any], Any]] = {
        "plain": lambda value: value,
        "float": float,
        "dtype": dtype,
        "tensor": tensor,
        "list": lambda members: [make(member) for member in members],
        "tuple": lambda members: tuple(make(member) for member in members),
        "stream": lambda _: request["gpu"] and request["gpu"]["stream"],
    }

    def make(parameter: Spec) -> Any:
        return kinds[parameter["kind"]](parameter.get("value"))

    return [make(parameter) for parameter in request["arguments"]]


def is_deliberate(error: Exception) -> bool:
    """Whether an exception refuses the example, rather than showing a bug in the function."""
    if isinstance(error, BUGS) or type(error).__name__ in COMPILE_ERRORS:
        return False
    last: Any = error.__traceback__
    while last.tb_next:
        last = last.tb_next
    opcode = last.tb_frame.f_code.co_code[last.tb_lasti :][:1]
    instruction = dis.opname[opcode[0]] if opcode else ""
    # Native code has no `raise` to look at, so there the type decides: TORCH_CHECK and pybind11 raise these.
    is_check = isinstance(error, (RuntimeError, ValueError, MemoryError))
    return instruction == "RAISE_VARARGS" or (is_check and not instruction.startswith(("UNPACK", "FORMAT")))


def flatten(value: Any) -> list[Any]:
    if isinstance(value, (list, tuple)):
        return [leaf for member in value for leaf in flatten(member)]
    return [] if value is None else [value]


def call(function: Callable[..., Any], values: list[Any], request: Spec) -> dict[int, Any]:
    """Calls the function. What it returns stands for all `out` tensors, or for those that it is not passed."""
    try:
        returned = flatten(function(*values))
    except Exception as error:
        is_at_call = error.__traceback__ and not error.__traceback__.tb_next
        if isinstance(error, TypeError) and inspect.isfunction(function) and is_at_call:
            raise Mistake(str(error)) from None
        if is_deliberate(error) and not isinstance(error, TooLarge):
            raise Refusal(describe(error)) from None
        raise
    wanted = request["results"]
    others = [position for position in wanted if position not in request["passed"]]
    if not wanted and not request["gpu"] and {*map(id, returned)} - {*map(id, flatten(values))}:
        raise Mistake("it returns a new value, but there is no `out` tensor; change an `inout` one in place")
    for positions in (wanted, others):
        if len(returned) == len(positions) or not wanted:
            return dict(zip(positions, returned))
    names = ", ".join(f"`{request['tensors'][position]['name']}`" for position in others or wanted)
    raise Mistake(f"`{request['function']}` must return a value for each of {names}, but returns {len(returned)}")


@functools.cache
def driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


@functools.cache
def adapt_libraries(glue: str | None) -> None:
    """Has each library take the worker's allocator when it is imported, or on the virtual GPU the glue of `exec`."""
    if glue is None:
        finder: Any = AllocatorHook()
        sys.meta_path.insert(0, finder)
        return

    def limit(size: int) -> None:
        if size > MAX_OPERATOR_BYTES:
            raise TooLarge(f"{size} bytes")

    sys.path.insert(0, glue)
    importlib.import_module("_kernelproof").install()
    vars(importlib.import_module("_kernelproof.driver"))["before_host_copy"] = limit


def launch(request: Spec, context: ctypes.c_uint64) -> None:
    """Runs a launcher, and sets `context` to the one that it leaves current."""
    specs, gpu = request["tensors"], request["gpu"]
    make_current = functools.partial(driver().cuCtxSetCurrent, ctypes.c_void_p(gpu["context"]))
    make_current()
    adapt_libraries(gpu.get("glue"))
    function, library = prepare(request["file"], request["function"], True)
    tensors = {at: library.tensor(specs[at], gpu["stream"]) for at in {*request["passed"], *request["results"]}}
    with library.stream(gpu):
        make_current()
        try:
            results = call(function, arguments(request, tensors.__getitem__, library.dtype), request)
        finally:
            driver().cuCtxGetCurrent(ctypes.byref(context))
        for position, result in results.items():
            if result is not tensors[position]:
                library.store(result, tensors[position], specs[position], gpu)


def judge(function: Callable[..., Any], values: list[Any]) -> None:
    """Calls a check, and raises `Refusal` if that rejects the outputs."""
    if not __debug__:
        raise Mistake("PYTHONOPTIMIZE turns off the asserts by which a check rejects; unset it")
    try:
        verdict = function(*values)
    except BUGS:
        raise
    except Exception as error:
        if isinstance(error, TypeError) and error.__traceback__ and not error.__traceback__.tb_next:
            raise Mistake(str(error)) from None
        raise Refusal(describe(error)) from error
    if isinstance(verdict, bool) or "bool" in str(getattr(verdict, "dtype", "")):
        raise Mistake("it returns a bool, and `True` could mean right or wrong; assert it instead")
    if verdict:
        raise Refusal(f"it returned {verdict}")


def compute(request: Spec, inputs: dict[int, bytearray]) -> dict[int, Any]:
    """Runs a reference, and gives its outputs as arrays of 64-bit numbers."""
    function, library = prepare(request["file"], request["function"], False)
    numpy, specs = sys.modules["numpy"], request["tensors"]

    def dtype(name: str) -> Any:
        return getattr(library, DTYPES[name]["name"], name)

    @functools.cache
    def tensor(position: int) -> Any:
        kind, shape = DTYPES[specs[position]["dtype"]]["kind"], specs[position]["shape"]
        wide = "float64" if kind == "f" else "uint64" if specs[position]["dtype"] == "u64" else "int64"
        if position in inputs:
            array = numpy.frombuffer(inputs[position], wide).reshape(shape)
        else:
            array = numpy.full(shape, math.nan if kind == "f" else 0x5A5A5A5A5A5A5A5A, wide)
        array = array.astype(bool) if kind == "b" else array
        array = array.view("complex128")[..., 0] if specs[position]["complex"] else array
        return array if library is numpy else library.from_numpy(array)

    with numpy.errstate(all="ignore"):
        if request["is_check"]:
            judge(function, arguments(request, tensor, dtype))
            return {}
        results = call(function, arguments(request, tensor, dtype), request)
    written = {position: tensor(position) for position in request["passed"] if "out" in specs[position]["role"]}
    outputs = {}
    for position, result in (written | results).items():
        if hasattr(result, "detach"):
            result = (result.double() if result.is_floating_point() else result).detach()
        array = numpy.asarray(result)
        if specs[position]["complex"]:
            array = numpy.stack([array.real, array.imag], axis=-1)
        array = reshaped(array, specs[position])
        if array.dtype.kind not in "fiub":
            raise Mismatch(f"the result for `{specs[position]['name']}` holds {array.dtype}, not real numbers")
        is_float = "f" in (array.dtype.kind, DTYPES[specs[position]["dtype"]]["kind"])
        outputs[position] = array.astype("float64" if is_float else "int64")
    return outputs


def describe(error: BaseException) -> str:
    """The exception on one line, and then its traceback without the frames of this file."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals is globals():
        frames = frames.tb_next
    summary = f"{type(error).__name__}: {error}".splitlines()[0]
    return "".join([summary, "\n", *traceback.format_exception(type(error), error, frames)]).rstrip()


def function_of(script: str, name: str) -> Any:
    """Runs another of the harness's scripts, which come as text, and gives one of its functions."""
    names: Spec = {}
    exec(script, names)  # noqa: S102
    return names[name]


def import_ahead(plan: Spec) -> None:
    try:
        adapt_libraries(plan["glue"])
        function_of(plan["script"], "import_libraries")(plan["imports"], plan["cache"])
    except BaseException as error:  # noqa: BLE001
        FILES.failed_import = error


def start() -> socket.socket:
    """Does what `ahead.rs` has planned, and gives the socket to the worker."""
    # A build runs the `kernelproof` command, which would take itself for this worker.
    os.environ.pop(SETUP["worker"], None)
    descriptor, plan = SETUP["socket"], SETUP["plan"]
    if plan:
        import_ahead(plan)
    if plan and "fork_server" in plan:
        fork_workers = function_of(plan["fork_server"]["script"], "fork_workers")
        return socket.socket(fileno=fork_workers(plan["fork_server"]["start_worker"], SETUP["worker"]))
    connection = socket.socket(fileno=os.dup(descriptor))
    if descriptor == 0:
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    return connection


def serve(connection: socket.socket) -> None:
    requests = connection.makefile("rb")
    CLOCK.set_loading(False)
    connection.sendall(b"null\n")
    for line in requests:
        request, inputs, outputs = json.loads(line), {}, {}
        for position in [] if request["gpu"] else request["passed"]:
            spec = request["tensors"][position]
            if spec["role"].startswith("in") or (request["is_check"] and spec["role"] == "out"):
                inputs[position] = bytearray(requests.read(8 * math.prod(spec["shape"])))
        FILES.enter(os.path.dirname(request["file"]))
        answer: Spec
        context = ctypes.c_uint64()
        try:
            if request["gpu"]:
                launch(request, context)
            else:
                outputs = compute(request, inputs)
            answer = {"returned": [[position, array.dtype.kind == "f"] for position, array in outputs.items()]}
        except (Mistake, Mismatch, Refusal, TooLarge) as error:
            answer = {type(error).__name__.lower(): str(error)}
        except BaseException as error:  # noqa: BLE001
            answer = {"crash": describe(error)}
        CLOCK.set_loading(False)
        reply = json.dumps({"answer": answer, "context": context.value}, ensure_ascii=False)
        connection.sendall(f"{reply}\n".encode(errors="replace"))
        for array in outputs.values():
            connection.sendall(array.tobytes())


FILES = Files()
CONNECTION = start()
# Its thread would not survive a fork.
CLOCK = BuildClock()
serve(CONNECTION)
