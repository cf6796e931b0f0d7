"""Finding a model, backbone, detector or data set reader by name: one of naopipe's, or one in the user's own code."""

import contextlib
import functools
import hashlib
import importlib
import importlib.util
import re
import sys
import traceback
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Generic, TypeVar, cast

from naopipe.annotations.digests import file_digest
from naopipe.annotations.errors import InputError

Kind = TypeVar("Kind")
OWN_CODE = "FILE.py:NAME or module:NAME"
_OWN_CODE = re.compile(r"(.+\.py|[A-Za-z_][\w.]*):([A-Za-z_]\w*)")
_NOT_MODULES = ("hf", "precomputed")  # `hf:gpt2` names a model on the hub
_imported_digests: dict[str, str] = {}


@dataclass(frozen=True)
class Member(Generic[Kind]):
    """Where a class or a function is defined. It can be sent to another process, which imports the code anew."""

    name: str
    """Its name in the registry. For the user's own code, the name of the class or function."""
    module: str
    """A module's name, or the absolute path of a file."""
    attribute: str
    digest: str | None = None
    """The SHA-256 of the file that holds the user's own code, for cache keys. None for naopipe's members."""

    @property
    def file(self) -> Path:
        return _find_file(self.module)

    def load(self) -> Kind:
        """Imports the code, and returns the class or function."""
        module = _import_own(self.module, self.digest) if self.digest else importlib.import_module(self.module)
        if not hasattr(module, self.attribute):
            raise InputError(f"{self.module} defines no {self.attribute}. Check the name after the colon.")
        return cast(Kind, getattr(module, self.attribute))


@dataclass(frozen=True)
class Registry(Generic[Kind]):
    """The members of one kind. Nothing is imported until a member is loaded."""

    kind: str
    """What error messages call a member, such as "backbone"."""
    members: Mapping[str, str]
    """`module:NAME` by the member's name."""

    def find(self, name: str) -> Member[Kind]:
        """`name` is a member's, or `FILE.py:NAME` or `module:NAME` for the user's own code."""
        if name in self.members:
            module, _, attribute = self.members[name].partition(":")
            return Member(name, module, attribute)
        if not names_own_code(name):
            raise InputError(
                f"There is no {self.kind} {name!r}. Choose from {', '.join(self.members)}, "
                f"or name your own as {OWN_CODE}."
            )
        module, _, attribute = name.rpartition(":")
        file = _find_file(module)
        return Member(attribute, str(file) if module.endswith(".py") else module, attribute, file_digest(file))


def names_own_code(name: str) -> bool:
    """Whether using this name runs the user's code. A name that is read from a store or a run must never do that."""
    match = _OWN_CODE.fullmatch(name)
    return bool(match and match[1] not in _NOT_MODULES)


def _find_file(module: str) -> Path:
    if module.endswith(".py"):
        if not (file := Path(module).expanduser().resolve()).is_file():
            raise InputError(f"{file} does not exist. Check the path before the colon.")
        return file
    try:
        spec = importlib.util.find_spec(module)
    except ImportError:
        spec = None
    if not spec or not spec.has_location or not spec.origin:
        raise InputError(f"There is no module {module} to import. Install it, or give its file as FILE.py:NAME.")
    return Path(spec.origin)


@functools.cache
def _import_own(module: str, digest: str) -> ModuleType:
    file = _find_file(module)
    source = file.read_bytes()
    if hashlib.sha256(source).hexdigest() != digest:
        raise InputError(f"{file} has changed since the command started. Run it again.")
    with blaming(file, "cannot be imported"):
        if not module.endswith(".py"):  # a worker that outlives an edit must not run the old code under the new key
            is_stale = _imported_digests.setdefault(module, digest) != digest
            _imported_digests[module] = digest
            return importlib.reload(importlib.import_module(module)) if is_stale else importlib.import_module(module)
        # From the bytes that were hashed: Python's cached bytecode can miss an edit that keeps the size and second.
        own = ModuleType(f"naopipe_own_{digest[:12]}")
        own.__file__, sys.modules[own.__name__] = str(file), own
        exec(compile(source, file, "exec"), vars(own))
        return own


@contextlib.contextmanager
def blaming(file: Path, what: str = "fails") -> Iterator[None]:
    """Turns an error in the user's code into an `InputError` that names the file and the line."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # the user's code can raise anything
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(file)]
        place = f"{file}, line {lines[-1]}," if lines else file
        raise InputError(f"{place} {what}: {type(error).__name__}: {error}. Correct it.") from error
