"""From a dict that is written like a job's YAML to the API's message."""

import os
from collections.abc import Mapping
from typing import Any

from google.protobuf import json_format
from google.protobuf.descriptor import FieldDescriptor

from octet.errors import InvalidArgument
from octet.v1 import job_spec_pb2


def _value(value: Any, field: Any, name: str) -> Any:
    if field.message_type is not None:
        if not isinstance(value, Mapping):
            raise InvalidArgument(f"{name} is {value!r}; it must be a dict")
        if field.message_type.GetOptions().map_entry:
            return {str(key): str(item) for key, item in value.items() if item is not None}
        return _section(value, field.message_type, f"{name}.")
    if not field.is_repeated:
        return _scalar(value)
    return [_scalar(item) for item in (value if isinstance(value, list | tuple) else [value])]


def _scalar(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _section(values: Mapping[str, Any], message: Any, prefix: str) -> dict[str, Any]:
    section = {}
    for key, value in values.items():
        field = message.fields_by_name.get(key)
        if field is None:
            known = ", ".join(message.fields_by_name)
            raise InvalidArgument(f"{prefix}{key} is not a field; use one of {known}")
        # In the API an unset number is `auto`, and a fraction of epochs has its own field.
        if value is None or (value == "auto" and field.type != FieldDescriptor.TYPE_STRING):
            continue
        is_fraction = prefix + key == "training.epochs" and isinstance(value, float) and value % 1
        section["fractional_epochs" if is_fraction else key] = _value(value, field, prefix + key)
    return section


def to_message(spec: Mapping[str, Any] | job_spec_pb2.JobSpec) -> job_spec_pb2.JobSpec:
    if isinstance(spec, job_spec_pb2.JobSpec):
        return spec
    message = job_spec_pb2.JobSpec()
    try:
        json_format.ParseDict(_section(spec, message.DESCRIPTOR, ""), message)
    except json_format.ParseError as error:
        raise InvalidArgument(str(error)) from None
    return message
