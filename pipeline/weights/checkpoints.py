"""Reading other people's weight files and pickles without running code from them."""

import pickle
import re
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from naopipe.annotations.errors import InputError

_ALLOWED_GLOBALS = {
    ("_codecs", "encode"),  # how pickle protocol 2 spells bytes
    ("collections", "OrderedDict"),
    ("numpy", "dtype"),
    ("numpy", "ndarray"),
    ("numpy._core.multiarray", "_reconstruct"),
    ("numpy._core.multiarray", "scalar"),
    ("numpy._core.numeric", "_frombuffer"),
}
_LEGACY_TORCH_MAGIC = (0x1950A86A20F9469CFC6C).to_bytes(10, "little")
_WRAPPER_KEYS = ("model", "state_dict", "blobs")


class PlainUnpickler(pickle.Unpickler):
    """Builds NumPy arrays and plain values, and nothing else."""

    def find_class(self, module: str, name: str) -> Any:
        current_module = module.replace("numpy.core.", "numpy._core.")
        if (current_module, name) not in _ALLOWED_GLOBALS:
            raise pickle.UnpicklingError(f"it names {module}.{name}, which is outside the allow-list")
        return super().find_class(current_module, name)


def load_pickle(path: Path, offset: int = 0) -> Any:
    """Returns the pickle that starts `offset` bytes into a file. It may hold only arrays and plain values."""
    try:
        with path.open("rb") as file:
            file.seek(offset)
            return PlainUnpickler(file, encoding="latin1").load()
    except Exception as error:  # a damaged pickle can raise anything
        raise _unreadable_error(path, error) from None


def load_tensors(path: Path) -> dict[str, Tensor]:
    """Returns the named tensors of a safetensors file, a torch checkpoint or a pickle of NumPy arrays."""
    content = _load(path)
    if isinstance(content, Mapping):
        content = next((content[key] for key in _WRAPPER_KEYS if isinstance(content.get(key), Mapping)), content)
        tensors = {
            str(name): value if isinstance(value, Tensor) else torch.tensor(value)
            for name, value in content.items()
            if isinstance(value, Tensor) or (isinstance(value, np.ndarray) and value.dtype.kind in "biuf")
        }
        if tensors:
            return tensors
    raise InputError(f"{path} holds no named tensors, so it is not a checkpoint. Check the path.")


def rename(tensors: Mapping[str, Tensor], rules: Sequence[tuple[str, str]], *, ignore: str) -> dict[str, Tensor]:
    """Returns the tensors under new names.

    Args:
        tensors: The tensors by name.
        rules: Pairs of pattern and replacement, which `re.sub` applies to each name in turn.
        ignore: A pattern for the original names to leave out.
    """
    renamed = {}
    for name, tensor in tensors.items():
        if not re.fullmatch(ignore, name):
            for pattern, replacement in rules:
                name = re.sub(pattern, replacement, name)
            renamed[name] = tensor
    return renamed


def require_shapes(path: Path, tensors: Mapping[str, Tensor], expected: Mapping[str, Tensor], model: str) -> None:
    """Raises an `InputError` if a tensor is missing, left over or of another shape.

    Args:
        path: The checkpoint, for the message.
        tensors: What it holds.
        expected: Tensors with the names and shapes that the model needs.
        model: What the message calls the model, such as "a Swin-T".
    """
    problems = {
        "missing": sorted(expected.keys() - tensors.keys()),
        "left over": sorted(tensors.keys() - expected.keys()),
        "of another shape": [
            f"{name} {tuple(tensors[name].shape)}, expected {tuple(tensor.shape)}"
            for name, tensor in expected.items()
            if name in tensors and tensors[name].shape != tensor.shape
        ],
    }
    found = [f"{len(names)} {kind} ({'; '.join(names[:3])})" for kind, names in problems.items() if names]
    if found:
        raise InputError(f"{path} does not hold {model}. Tensors: {', '.join(found)}. Check the path.")


def _load(path: Path) -> Any:
    try:
        if path.suffix == ".safetensors":
            return safetensors.torch.load_file(path)
        with path.open("rb") as file:
            head = file.read(32)
        if head.startswith(b"PK") or _LEGACY_TORCH_MAGIC in head:
            return torch.load(path, map_location="cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except Exception as error:  # as in load_pickle
        raise _unreadable_error(path, error) from None
    return load_pickle(path)


def _unreadable_error(path: Path, error: Exception) -> InputError:
    # torch's own text advises switching the check off, so only the name that it found is passed on.
    _, unsupported, rest = str(error).partition("GLOBAL ")
    cause = f"it names {rest.split()[0]}, which is outside the allow-list" if unsupported else str(error)
    return InputError(
        f"{path} is truncated, unsafe or of another kind: {cause.partition('. ')[0] or type(error).__name__}. "
        "Get the file again from its publisher."
    )
