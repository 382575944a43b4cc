"""Declares settings once, as fields of frozen dataclasses, and turns them into absl flags."""

import dataclasses
import math
import os
from collections.abc import Collection, Mapping
from typing import Any, Self, TypeVar

from absl import flags

from tfrecords_tools.common.errors import UserError

T = TypeVar("T")


@dataclasses.dataclass(frozen=True)
class Flag:
    """One setting. Its type is its default's; a tuple stands for a list of integers."""

    name: str
    default: Any
    help: str
    choices: Collection[str] = ()
    minimum: float = -math.inf
    maximum: float = math.inf
    required: bool = False

    def define(self, values: flags.FlagValues) -> None:
        """Adds this setting to `values` as an absl flag."""
        definers: dict[type, Any] = {
            bool: flags.DEFINE_bool,
            int: flags.DEFINE_integer,
            float: flags.DEFINE_float,
            str: flags.DEFINE_string,
            tuple: flags.DEFINE_list,
        }
        default = flag_text(self.default)
        definers[type(self.default)](self.name, default, self.help, flag_values=values)

    def check(self, value: Any) -> Any:
        """Returns `value` in this setting's type, or raises if it is not allowed."""
        if self.required and not value:
            raise UserError(f"--{self.name} is required. {self.help}")
        if self.choices and value != self.default and value not in self.choices:
            allowed = ", ".join(choice for choice in self.choices if choice)
            raise UserError(f"--{self.name}={value} is not one of: {allowed}")
        if isinstance(value, str):
            value = os.path.expanduser(value)  # Shells leave the tilde of --flag=~/path alone.
        if isinstance(self.default, tuple):
            if not value or not all(str(item).isdecimal() for item in value):
                raise UserError(f"--{self.name} takes whole numbers with commas, such as 1,5")
            value = tuple(int(item) for item in value)
        for number in value if isinstance(value, tuple) else [value]:
            if isinstance(number, int | float) and not self.minimum <= number <= self.maximum:
                bound = f"from {self.minimum} to {self.maximum}"
                bound = f"at least {self.minimum}" if self.maximum == math.inf else bound
                raise UserError(f"--{self.name}={number} must be {bound}")
        return value


def option(default: T, help: str, **limits: Any) -> T:
    """Declares a field of a `Config`; `limits` are those of `Flag`."""
    return dataclasses.field(default=default, metadata={"help": help, **limits})


@dataclasses.dataclass(frozen=True)
class Config:
    """A group of settings, each declared with `option` and checked on construction."""

    def __post_init__(self) -> None:
        for flag in self.flags():
            object.__setattr__(self, flag.name, flag.check(getattr(self, flag.name)))

    @classmethod
    def from_known(cls, values: Mapping[str, Any]) -> Self:
        """From those of `values` that are its fields."""
        return cls(**{f.name: values[f.name] for f in dataclasses.fields(cls) if f.name in values})

    @classmethod
    def flags(cls) -> list[Flag]:
        """One flag for each field that is declared with `option`."""
        return [
            Flag(f.name, f.default, **f.metadata) for f in dataclasses.fields(cls) if f.metadata
        ]

    def flag_values(self) -> dict[str, Any]:
        """Flag name -> its value here."""
        return {flag.name: getattr(self, flag.name) for flag in self.flags()}

    def flag_lines(self) -> list[str]:
        """The lines of a flag file that reproduces these settings."""
        return [f"--{name}={flag_text(value)}" for name, value in self.flag_values().items()]


def flag_text(value: Any) -> str:
    """Writes a value as it is typed after `--flag=`."""
    if isinstance(value, tuple):
        return ",".join(map(str, value))
    return str(value).lower() if isinstance(value, bool) else str(value)
