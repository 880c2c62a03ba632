"""Other routes for what CuPy does with machine code only: CUB, Thrust and cuRAND.

CuPy has kernels of its own for all that it would give to CUB. NumPy does the sorts and draws the random numbers, which
are therefore not those that a GPU would draw from the same seed.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

import cupy
import numpy as np
from cupy._core import _accelerator
from cupy.cuda import thrust
from cupy.random import _generator_api
from cupy_backends.cuda import libs

from .. import driver


def operation(library: str, name: str) -> driver.Operation:
    driver.stand_in(library, name)
    return driver.Operation(cupy.cuda.get_device_id(), cupy.cuda.get_current_stream().ptr, name)


def read(work: driver.Operation, address: int, dtype: Any, shape: Sequence[int]) -> Any:
    array = np.empty(shape, dtype)
    if work.read(driver.View(address, array.itemsize, [math.prod(shape)], [array.itemsize]), array.ctypes.data):
        driver.report("uninitialized", "CuPy sorts an array that has elements which were never written")
    return array


def write(work: driver.Operation, address: int, values: Any) -> None:
    array = np.ascontiguousarray(values)
    work.write(driver.View(address, array.itemsize, [array.size], [array.itemsize]), array.ctypes.data)


def sort(dtype: Any, data: int, _workspace: int, shape: Sequence[int]) -> None:
    with operation("Thrust", "cupy.sort") as work:
        write(work, data, np.sort(read(work, data, dtype, shape), kind="stable"))


def argsort(dtype: Any, indices: int, data: int, _workspace: int, shape: Sequence[int]) -> None:
    with operation("Thrust", "cupy.argsort") as work:
        write(work, indices, np.argsort(read(work, data, dtype, shape), kind="stable"))


def lexsort(dtype: Any, indices: int, keys: int, rows: int, columns: int) -> None:
    with operation("Thrust", "cupy.lexsort") as work:
        write(work, indices, np.lexsort(read(work, keys, dtype, [rows, columns])))


def generate(name: str, dtype: Any, draw: Callable[..., Any]) -> Any:
    def fill(generator: Any, address: int, count: int, *parameters: float) -> None:
        with operation("cuRAND", name) as work:
            write(work, address, draw(generator, *parameters, size=count).astype(dtype))

    return staticmethod(fill)


class Curand:
    """Stands in for CuPy's wrapper of cuRAND's host API, as far as `cupy.random` uses that."""

    CURAND_RNG_PSEUDO_DEFAULT, CURAND_RNG_PSEUDO_XORWOW, CURAND_RNG_PSEUDO_MRG32K3A = 100, 101, 121
    CURAND_RNG_PSEUDO_MTGP32, CURAND_RNG_PSEUDO_MT19937, CURAND_RNG_PSEUDO_PHILOX4_32_10 = 141, 142, 161

    def createGenerator(self, method: int) -> Any:
        return np.random.RandomState(0)

    def destroyGenerator(self, generator: Any) -> None:
        pass

    def setPseudoRandomGeneratorSeed(self, generator: Any, seed: int) -> None:
        generator.seed(divmod(seed, 1 << 32))

    def setGeneratorOffset(self, generator: Any, offset: int) -> None:
        if offset:
            raise unsupported("an offset into a cuRAND generator's sequence")

    # cuRAND's uniform numbers exclude 0 and include 1.
    generateUniform = generate("curandGenerateUniform", "f4", lambda rng, size: 1 - rng.random(size))
    generateUniformDouble = generate("curandGenerateUniformDouble", "f8", lambda rng, size: 1 - rng.random(size))
    generateNormal = generate("curandGenerateNormal", "f4", np.random.RandomState.normal)
    generateNormalDouble = generate("curandGenerateNormalDouble", "f8", np.random.RandomState.normal)
    generateLogNormal = generate("curandGenerateLogNormal", "f4", np.random.RandomState.lognormal)
    generateLogNormalDouble = generate("curandGenerateLogNormalDouble", "f8", np.random.RandomState.lognormal)
    generate = generate("curandGenerate", "u4", lambda rng, size: rng.randint(1 << 32, size=size))

    def __getattr__(self, name: str) -> Any:
        if name.startswith(("_", "CURAND")) or not name.startswith(("generate", "set", "get")):
            raise AttributeError(name)
        raise unsupported(f"cuRAND's `{name}`")


class Generator:
    """What `cupy.random.default_rng` gives. CuPy's own has the methods and arguments of NumPy's."""

    def __init__(self, seed: Any) -> None:
        self.on_host = np.random.default_rng(seed)

    def __getattr__(self, name: str) -> Any:
        getattr(_generator_api.Generator, name)

        def to_host(value: Any) -> Any:
            return value.get() if isinstance(value, cupy.ndarray) else value

        def draw(*arguments: Any, out: Any = None, **options: Any) -> Any:
            driver.stand_in("cuRAND", f"cupy.random.Generator.{name}")
            options = {key: to_host(value) for key, value in options.items()}
            if out is not None:
                options["out"] = np.empty(out.shape, out.dtype)
            values = cupy.asarray(getattr(self.on_host, name)(*map(to_host, arguments), **options))
            if out is None:
                return values
            out[...] = values
            return out

        return draw


def default_rng(seed: Any = None) -> Generator:
    return seed if isinstance(seed, Generator) else Generator(seed)


def unsupported(what: str) -> NotImplementedError:
    driver.report("unsupported", what)
    return NotImplementedError(f"the virtual GPU does not support {what}")


def start_bit_generator(*_: Any) -> None:
    raise unsupported("CuPy's bit generators, such as `XORWOW`, which have no PTX; use `default_rng(seed)`")


def install() -> None:
    _accelerator.set_elementwise_accelerators([])
    _accelerator.set_reduction_accelerators([])
    _accelerator.set_routine_accelerators([])
    thrust.sort, thrust.argsort, thrust.lexsort = sort, argsort, lexsort
    curand: Any = Curand()
    libs.curand = sys.modules[f"{libs.__name__}.curand"] = curand
    cupy.random.default_rng = default_rng
    _generator_api.init_curand = start_bit_generator
