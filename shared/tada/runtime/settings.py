"""Frozen, validated settings, read from YAML and from ``--set key=value``."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, TypeVar, get_args

import yaml
from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationError, ValidationInfo
from pydantic.fields import FieldInfo

from tada.runtime.errors import TadaError, did_you_mean


class Settings(BaseModel):
    """Base of every settings model: immutable, and strict about unknown keys."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True
    )


def _beside_config(path: Path, info: ValidationInfo) -> Path:
    try:
        return (info.context or {}).get("folder", Path()) / path.expanduser()
    except RuntimeError:
        raise ValueError(f"there is no user {path.parts[0]}. Write the whole path") from None


ConfigPath = Annotated[Path, AfterValidator(_beside_config)]
"""A path that is absolute, or relative to the file that names it."""

_UNION_MEMBER = re.compile(r"literal\[.*|constrained-\w+")
"""What pydantic adds to a key for each type that it may have."""

S = TypeVar("S", bound=Settings)


def load_settings(model: type[S], path: Path, overrides: Sequence[str] = ()) -> S:
    """Read the YAML file at ``path``, apply ``key=value`` overrides, and validate."""
    if path.is_dir():
        raise TadaError(f"{path} is a folder. Give the YAML file, such as {path / 'config.yaml'}.")
    try:
        values = _parse(path.read_bytes(), str(path)) or {}
    except OSError as error:
        raise TadaError(f"{path}: {error.strerror}.") from error
    return validate(model, values, overrides, place=str(path), folder=path.absolute().parent)


def validate(
    model: type[S],
    values: Any,
    overrides: Sequence[str] = (),
    *,
    place: str,
    folder: Path = Path(),
) -> S:
    """Build ``model`` from plain values; each fault is reported at ``place``, by its key."""
    if not isinstance(values, Mapping):
        raise TadaError(f"{place}: expected lines of the form `key: value`.")
    for override in overrides:
        key, equals, text = override.partition("=")
        if not equals:
            raise TadaError(f"--set {override}: expected key=value.")
        values = _with_value(values, key.strip().split("."), _parse(text, f"--set {override}"))
    try:
        values = _without_blanks(values, _keys(model))
        return model.model_validate(values, context={"folder": folder})
    except ValidationError as error:
        faults = (_explain(model, fault, place, overrides) for fault in error.errors())
        raise TadaError("\n".join(faults)) from error


class _Null(str):
    """YAML's ``null``, which is no value for a setting, and text in a list or as a key."""


class _Loader(yaml.SafeLoader):
    """Keeps each value as typed: the setting's type says whether ``010`` or ``no`` is text.

    It refuses a repeated key, of which PyYAML would silently keep the last.
    """

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
            if key.value in seen:
                problem = f'"{key.value}" is given twice'
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            seen.add(key.value)
        return super().construct_mapping(node, deep)


for _tag in ("bool", "int", "float", "timestamp", "value"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", lambda _, node: str(node.value))
_Loader.add_constructor("tag:yaml.org,2002:null", lambda _, node: _Null(node.value) or None)


def _parse(text: bytes | str, place: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        remedy = "Indent with spaces, and put 'single quotes' around a value with punctuation."
        raise TadaError(f"{place}{line}: not valid YAML: {error.problem}. {remedy}") from error
    except yaml.YAMLError as error:
        raise TadaError(f"{place} is not UTF-8 text. Save it as UTF-8.") from error
    except RecursionError as error:
        raise TadaError(f"{place} is nested too deeply. Look for unclosed brackets.") from error


def _without_blanks(values: Any, fields: Mapping[str, FieldInfo], prefix: str = "") -> Any:
    """A section or list that is null, as when its lines are all comments, takes its default."""
    if not isinstance(values, Mapping):
        return values
    kept = {}
    for key, value in values.items():
        if (field := fields.get(name := f"{prefix}{key}")) is None:
            kept[key] = value
        elif isinstance(value, list):
            kept[key] = [_without_blanks(item, fields, f"{name}.") for item in value]
        elif not isinstance(value, _Null | None):
            kept[key] = _without_blanks(value, fields, f"{name}.")
        elif not isinstance(field.default, Settings | dict | tuple):
            kept[key] = None
    return kept


def _with_value(values: Any, keys: Sequence[str], value: Any) -> Any:
    if not keys:
        return value
    section = dict(values) if isinstance(values, Mapping) else {}
    return {**section, keys[0]: _with_value(section.get(keys[0]), keys[1:], value)}


def _explain(model: type[Settings], fault: Any, place: str, overrides: Sequence[str]) -> str:
    named = [str(part) for part in fault["loc"] if not _UNION_MEMBER.fullmatch(str(part))]
    key = ".".join(named)
    if key and any(override.startswith((f"{key}=", f"{key}.")) for override in overrides):
        place = "--set"
    if fault["type"] == "extra_forbidden":
        known = list(_keys(model))
        typed = ".".join(part for part in fault["loc"] if isinstance(part, str))
        moved = [name for name in known if name.endswith(f".{fault['loc'][-1]}")]
        hint = f' Did you mean "{moved[0]}"?' if moved else did_you_mean(typed, known)
        return f'{place}: "{key}" is not a setting.{hint}'
    if fault["type"] == "missing":
        return f'{place}: "{key}" is missing.'
    if key and fault["input"] is None:
        return f'{place}: "{key}" has no value. Give it one, or delete the line.'
    cause = fault["msg"].removeprefix("Value error, ")
    cause += "" if cause.endswith((".", "?")) else "."
    return f"{place}: {key}: {cause}" if key else f"{place}: {cause}"


def _keys(annotation: Any, prefix: str = "") -> dict[str, FieldInfo]:
    """Every dotted key that a settings model accepts."""
    keys: dict[str, FieldInfo] = {}
    if isinstance(annotation, type) and issubclass(annotation, Settings):
        for name, field in annotation.model_fields.items():
            keys |= {prefix + name: field} | _keys(field.annotation, f"{prefix}{name}.")
    for argument in get_args(annotation):
        keys |= _keys(argument, prefix)
    return keys
