"""Settings come in layers: the defaults in the code, a preset, the user's TOML file, and flags."""

import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from naopipe.annotations.errors import InputError

_FOLDER = Path(__file__).with_name("presets")
SECTIONS: tuple[str, ...] = ("clip", "curation", "extraction", "windows", "compute", "naogat", "ca-eaa", "training")
SECTIONS += ("cluster", "slurm", "deployment")
_MAX_FILE_BYTES = 2**20

Overrides = Mapping[str, Mapping[str, Any]]
"""Values by section and name, shaped like the TOML file. `None` stands for a flag that was not given."""


class Section(BaseModel):
    """The settings under one TOML heading."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)
    heading: ClassVar[str]


S = TypeVar("S", bound=Section)


@dataclass(frozen=True)
class Config:
    """The user's choices, from which each part of naopipe reads its own section."""

    preset: str = "default"
    file: Path | None = None
    overrides: Overrides = field(default_factory=dict)

    def read(self, section: type[S]) -> S:
        values: dict[str, Any] = {}
        origins: dict[str, str] = {}
        for origin, layer in self._layers().items():
            for name, value in layer.get(section.heading, {}).items():
                if value is not None:
                    values[name], origins[name] = value, origin
        try:
            return section(**values)
        except ValidationError as error:
            raise InputError(_explain(error, section, origins)) from None

    def check_names(self) -> None:
        """Of every section whose class is imported, so that a misspelt name shows before its own step is reached."""
        for origin, layer in self._layers().items():
            for heading, values in layer.items():
                readers = [each for each in Section.__subclasses__() if getattr(each, "heading", None) == heading]
                names = [name for each in readers for name in each.model_fields]
                for name, value in values.items():
                    if readers and name not in names:
                        raise InputError(f"{origin}: [{heading}] {name} = {value!r}. {_no_such_setting(names)}.")

    def _layers(self) -> dict[str, Overrides]:
        presets = {path.stem: path for path in sorted(_FOLDER.glob("*.toml"))}
        if self.preset not in presets:
            raise InputError(f"There is no preset {self.preset!r}. Choose from: {', '.join(presets)}.")
        layers = {f"Preset {self.preset}": _read_toml(presets[self.preset])}
        if self.file:
            layers[str(self.file)] = _read_toml(self.file)
        layers["Options"] = self.overrides
        for origin, layer in layers.items():
            for heading, values in layer.items():
                if heading not in SECTIONS or not isinstance(values, Mapping):
                    headings = ", ".join(f"[{section}]" for section in SECTIONS)
                    raise InputError(f"{origin}: {heading!r} is not a section. Settings go under {headings}.")
        return layers


def _read_toml(path: Path) -> Overrides:
    try:
        if path.stat().st_size > _MAX_FILE_BYTES:
            raise ValueError(f"it is larger than {_MAX_FILE_BYTES >> 20} MiB")
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"{path} cannot be read as TOML: {error}.") from None


def _explain(error: ValidationError, section: type[Section], origins: dict[str, str]) -> str:
    problem = error.errors()[0]
    message = problem["msg"].removeprefix("Value error, ")
    if not problem["loc"]:
        return f"[{section.heading}]: {message}."
    name = str(problem["loc"][0])
    if problem["type"] == "missing":
        return f"[{section.heading}] has no {name}. Add it to the file of settings."
    if problem["type"] == "extra_forbidden":
        message = _no_such_setting(section.model_fields)
    return f"{origins.get(name, 'Defaults')}: [{section.heading}] {name} = {problem['input']!r}. {message}."


def _no_such_setting(names: Iterable[str]) -> str:
    return f"No such setting; choose from {', '.join(names)}"
