"""Decorators that compile kernels with numba, and cache the machine code between runs.

Every kernel releases the GIL and uses NumPy's error model, so division by zero does not raise. Under
``NUMBA_DISABLE_JIT=1`` the kernels run as plain Python, for debugging and coverage.

Three numba internals are used. tests/core/test_jit.py tests each, and pyproject.toml bounds numba's version.

- The option ``_nrt=False`` disables reference counting. Otherwise each call that passes a tuple of arrays atomically
  updates the reference count of every array, and threads that share the arrays contend for those counts.
- numba names a kernel's cache files after its ``__qualname__``, and invalidates them only when the kernel's own file
  changes, although the machine code includes the kernels that it calls. So a fingerprint of the imported kernels'
  files is appended to ``__qualname__``.
- numba raises on a corrupt or unwritable cache file. The dispatcher's ``_cache`` is replaced by one that recompiles.

The fingerprint covers a module only if it defines a kernel, and one of its functions or classes is imported by name
before the caller is defined. A change to a constant in any other module does not invalidate the cache.
"""

import inspect
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import numba
from numba.core import event
from numba.core.caching import FunctionCache
from numba.extending import register_jitable

F = TypeVar("F", bound=Callable[..., Any])

_module_fingerprints: dict[str, int] = {}  # for each imported module that defines a kernel
_compile_timer = event.TimingListener()
event.register("numba:compile", _compile_timer)


def get_compile_seconds() -> float:
    """Return the total time that this process has spent in JIT compilation."""
    return _compile_timer.duration if _compile_timer.done else 0.0


def jit(function: F) -> F:
    """Compile `function` on its first call, or load it from the cache."""
    return _compile_kernel(function)


def jit_inline(function: F) -> F:
    """As `jit`, and inline `function` into calling kernels, which avoids reference counting of its array arguments."""
    return _compile_kernel(function, inline="always")


def jit_fastmath(function: F) -> F:
    """As `jit`, and allow floating-point reassociation and fused multiply-add, so that sums are vectorised."""
    return _compile_kernel(function, fastmath={"reassoc", "contract"})


def jit_no_refcount(function: F) -> F:
    """As `jit`, without reference counting. `function` must not allocate or return an array."""
    return _compile_kernel(function, _nrt=False)


def jit_internal(function: F) -> F:
    """Compile `function` into each kernel that calls it, without reference counting. It must not allocate an array.

    It has no Python wrapper and no cache file, which shortens compilation. A call from Python runs it uncompiled.
    """
    _register_fingerprint(function)
    return register_jitable(_nrt=False, forceinline=True, error_model="numpy")(function)


class _FaultTolerantCache(FunctionCache):
    """Treats an unreadable entry as a cache miss, and skips an entry that cannot be written."""

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(signature, target_context)
        except Exception:  # Unpickling corrupt data can raise any exception.
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, compile_result: Any) -> None:
        with suppress(Exception):  # Saving first reads the index, which may be corrupt and read-only.
            super().save_overload(signature, compile_result)


def _compile_kernel(function: F, **options: Any) -> F:
    function.__qualname__ += f"_{_register_fingerprint(function):08x}"
    dispatcher = numba.njit(function, nogil=True, error_model="numpy", **options)
    with suppress(RuntimeError):  # No cache directory is writable, so every process compiles the kernel.
        dispatcher._cache = _FaultTolerantCache(function)
    return dispatcher


def _register_fingerprint(function: Callable[..., Any]) -> int:
    """Store and return the CRC-32 of the file of `function`, and of the fingerprints of the modules that it imports."""
    modules = {getattr(value, "__module__", None) for value in function.__globals__.values() if callable(value)}
    modules.discard(function.__module__)
    imported = sorted(_module_fingerprints[name] for name in modules if name in _module_fingerprints)
    fingerprint = zlib.crc32(Path(inspect.getfile(function)).read_bytes() + repr(imported).encode())
    _module_fingerprints[function.__module__] = fingerprint
    return fingerprint
