"""Loading a model of transformers from its folder: completely, from safetensors, and without running its code."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
import transformers

from naopipe.annotations.errors import InputError
from naopipe.pipeline.runtime.hardware import Hardware


def load_pretrained(
    model_class: Any, folder: Path, hardware: Hardware, role: str, adjust: Callable[[Any], None] = lambda _: None
) -> Any:
    """Returns the model in float32 and in evaluation mode, on the hardware's device.

    Args:
        model_class: A model class of transformers, or one of its auto classes.
        folder: The folder with the configuration and the weights.
        hardware: Where the model runs.
        role: What an error says that the model should be, such as "SAM 2 model".
        adjust: Changes the configuration in place, before the model is built.
    """
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    with loading_errors(folder, role):
        config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
        if (wanted := getattr(model_class, "config_class", None)) and not isinstance(config, wanted):
            raise TypeError(f"It is a {config.model_type} model.")
        adjust(config)
        safely = {"use_safetensors": True, "trust_remote_code": False, "output_loading_info": True}
        model, report = model_class.from_pretrained(folder, config=config, dtype=torch.float32, **safely)
    # A classifier's checkpoint has no pooler, and naopipe uses none.
    if missing := sorted(name for name in report["missing_keys"] if not name.startswith("pooler.")):
        raise InputError(f"{folder} lacks {len(missing)} tensors, such as {missing[0]}. Download it again.")
    return model.to(hardware.device).eval()


@contextlib.contextmanager
def loading_errors(folder: Path, role: str) -> Iterator[None]:
    """Turns any error in the block into an `InputError` that says that `folder` does not load as a `role`."""
    try:
        yield
    except Exception as error:  # transformers raises many kinds for a folder that it cannot use
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"{folder} does not load as a {role}: {cause} Choose another model.") from None
