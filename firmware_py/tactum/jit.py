"""A numba decorator that caches machine code on disk and preserves types for the type checker."""

import inspect
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import platformdirs
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

Function = TypeVar("Function", bound=Callable[..., object])

_WIRE_DIRECTORY = Path(__file__).with_name("wire")


class _FastLoadCache(FunctionCache):
    """Function cache that loads machine code without initializing numba's compiler.

    Initialization imports the whole compiler and SciPy, which takes longer than most commands. On a
    cache miss, the compiler initializes itself. This class uses numba's private API, so
    pyproject.toml bounds numba's version.
    """

    def load_overload(self, sig: object, target_context: object) -> object:
        """Return the cached code for the signature `sig`, or None if it is absent or corrupt."""
        rtsys.initialize(target_context)
        try:
            return self._load_overload(sig, target_context)
        except Exception:  # numba does not sync its files, so a power loss can corrupt them.
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, sig: object, data: object) -> None:
        """Store the compiled code for the signature `sig`, ignoring any `OSError`."""
        with suppress(OSError):  # The kernel still runs if the disk is full.
            self._save_overload(sig, data)


def jit(**options: object) -> Callable[[Function], Function]:
    """Return a decorator that compiles a function with `numba.njit(**options)` and caches it.

    Division follows NumPy's error model, so a zero divisor needs no check. numba's own cache
    ignores changes to code in other files and would run stale code after an upgrade, so the cache
    directory is named after a checksum of those files.
    """

    def decorate(function: Function) -> Function:
        """Wrap `function` as a lazily compiled kernel, cached in a directory named by checksum."""
        configured_directory = numba.config.CACHE_DIR
        root = (
            Path(configured_directory)
            if configured_directory
            else platformdirs.user_cache_path("tactum") / "numba"
        )
        numba.config.CACHE_DIR = str(root / _compute_cache_key(function))
        try:
            kernel = numba.njit(error_model="numpy", **options)(function)
            kernel._cache = _FastLoadCache(function)
        finally:
            numba.config.CACHE_DIR = configured_directory
        return cast(Function, kernel)

    return decorate


def compile_specialization(kernel: Function, *examples: object) -> Function:
    """Return `kernel` compiled for the types of `examples`, bypassing numba's per-call dispatch.

    The result does not check its arguments. Each array must have its example's dtype and number of
    dimensions, and be contiguous if the example is.
    """
    dispatcher: Any = kernel
    if numba.config.DISABLE_JIT:
        return kernel
    return cast(Function, dispatcher.compile(tuple(map(numba.typeof, examples))))


def _compute_cache_key(function: Callable[..., object]) -> str:
    """Return a hex checksum of `tactum.wire` and all sources that `function` may compile in."""
    directories = {_WIRE_DIRECTORY, *_find_source_directories(function, set())}
    return f"{zlib.crc32(b''.join(map(_compute_directory_checksum, sorted(directories)))):08x}"


def _find_source_directories(
    function: Callable[..., object], visited_modules: set[str]
) -> set[Path]:
    """Return the directories of `function`'s module and of the Tactum modules that it imports.

    Recurses into imported kernels, and adds each module that it visits to `visited_modules`.
    """
    visited_modules.add(function.__module__)
    directories = {Path(inspect.getfile(function)).parent}
    for value in function.__globals__.values():
        source = getattr(value, "py_func", value)
        module = inspect.getmodule(source)
        if module and module.__name__.startswith("tactum") and module.__file__:
            directories.add(Path(module.__file__).parent)
            if source is not value and module.__name__ not in visited_modules:
                directories |= _find_source_directories(source, visited_modules)
    return directories


@cache
def _compute_directory_checksum(directory: Path) -> bytes:
    """Return the CRC-32 of the Python files directly in `directory`, as 4 bytes."""
    sources = b"".join(path.read_bytes() for path in sorted(directory.glob("*.py")))
    return zlib.crc32(sources).to_bytes(4)
