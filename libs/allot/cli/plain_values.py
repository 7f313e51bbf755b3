"""Converts ordinary values of flags without pydantic, which Typer would import even for a flag that is not given.

That import takes longer than all the rest of a command. Whatever is unusual or wrong is still left to Typer, so the
rules and the messages stay its own.
"""

import os
from pathlib import Path
from typing import Any, get_args

from typer._click import Command, Context
from typer._coercion import RuntimeParam, build_runtime_param
from typer.core import TyperArgument, TyperOption
from typer.models import ParameterInfo


class _PlainFirst(RuntimeParam):
    def _coerce_value(self, value: Any, param: Any, ctx: Context) -> Any:
        try:
            if param.type_descriptor.is_list:
                return [_plain(get_args(self.annotation)[0], each, self.parameter_info) for each in value]
            return _plain(self.annotation, value, self.parameter_info)
        except ValueError:
            return build_runtime_param(param.type_descriptor).coerce(value, param, ctx)


def convert_plainly(command: Command, ctx: Context) -> None:
    """Give this conversion to all parameters of a command."""
    for param in command.get_params(ctx):
        if isinstance(param, TyperArgument | TyperOption):
            kind = param.type_descriptor
            param._runtime_param = _PlainFirst(kind.parameter_info, kind.annotation)  # noqa: SLF001


def _plain(kind: Any, value: Any, info: ParameterInfo) -> object:
    """Return the value as that type, or raise `ValueError` if there is any doubt about it."""
    text = str(value)
    text.encode()  # Raises for bytes that are no text.
    if kind in (str, bool) and type(value) is kind:
        return value
    if kind in (int, float) and text.isascii() and text.isdecimal():
        number = kind(text)
        if (info.min is None or number >= info.min) and (info.max is None or number <= info.max):
            return number
    has_path_rules = info.writable or info.resolve_path or not (info.file_okay and info.dir_okay)
    if kind is Path and not has_path_rules and os.access(text, os.R_OK):
        return Path(text)
    raise ValueError(text)
