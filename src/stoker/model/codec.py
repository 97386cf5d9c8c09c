"""Turns values into JSON and back by their type hints, refusing any that would arrive with another meaning."""

import dataclasses
import math
from collections.abc import Mapping
from datetime import datetime
from pathlib import PurePath
from typing import Any

import msgspec

from stoker.model.errors import InvalidArguments, TooLarge
from stoker.model.values import brief

MAX_BYTES = 1 << 20
MAX_DEPTH = 100


def _flatten(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", by_alias=True, round_trip=True)
    if isinstance(value, PurePath):
        return str(value)
    if isinstance(value, str):  # subclasses, such as Django's SafeString
        return str.__str__(value) + ""
    if isinstance(value, float):  # such as NumPy's float64
        return float(value)
    raise TypeError(f"JSON can't hold a {type(value).__name__}; pass plain data, such as an id or a path")


def _rebuild(hint: Any, value: Any) -> Any:
    if hasattr(hint, "model_validate_json"):
        return hint.model_validate_json(msgspec.json.encode(value))
    if isinstance(hint, type) and issubclass(hint, PurePath):
        return hint(value)
    return value  # msgspec then checks it with isinstance


_encode = msgspec.json.Encoder(enc_hook=_flatten).encode


def strict_decoder(hint: Any) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(hint, dec_hook=_rebuild)


def decoder(hint: Any) -> msgspec.json.Decoder[Any]:
    try:
        return strict_decoder(hint)
    except (TypeError, NameError):
        # JSON can't tell the members of some unions apart. Plain data still passes, and `check_same` refuses the rest.
        return msgspec.json.Decoder()


def encode(value: Any, what: str, limit: int) -> bytes:
    try:
        data = _encode(value)
    except RecursionError:
        raise _too_deep(what) from None
    except (TypeError, ValueError, OverflowError, msgspec.EncodeError) as error:
        raise InvalidArguments(f"{what}: {error}") from None
    check_size(data, what, limit)
    return data


def check_size(data: bytes, what: str, limit: int) -> None:
    if len(data) > limit:
        raise TooLarge(f"{what}: {len(data):,} bytes as JSON, and the size limit is {limit:,}; pass a path or an id")
    if len(data) > 2 * MAX_DEPTH and _has_many_brackets(data):
        try:
            level = [msgspec.json.decode(data)]
        except RecursionError:
            raise _too_deep(what) from None
        for _ in range(MAX_DEPTH):
            level = [
                inner
                for outer in level
                for inner in (outer.values() if type(outer) is dict else outer if type(outer) is list else ())
                if type(inner) is dict or type(inner) is list
            ]
            if not level:
                return
        raise _too_deep(what)


def _has_many_brackets(data: bytes) -> bool:
    """`find` is many times quicker than `count` over long text."""
    found = 0
    for bracket in b"[{":
        at = -1
        while found <= MAX_DEPTH and (at := data.find(bracket, at + 1)) >= 0:
            found += 1
    return found > MAX_DEPTH


def _too_deep(what: str) -> TooLarge:
    return TooLarge(f"{what}: nested more than {MAX_DEPTH} deep, or holds itself")


def canonical(value: Any) -> bytes:
    """The same bytes for equal values, whatever the order of their keys and sets."""
    return msgspec.json.encode(
        msgspec.to_builtins(_sorted_sets(value), str_keys=True, enc_hook=_flatten), order="sorted"
    )


def _sorted_sets(value: Any) -> Any:
    if isinstance(value, set | frozenset):
        return sorted(value, key=canonical)
    if isinstance(value, dict):
        return {key: _sorted_sets(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_sorted_sets(item) for item in value]
    if _fields(value):
        return _sorted_sets({name: getattr(value, name) for name in _fields(value)})
    return value


def _fields(value: Any) -> tuple[str, ...]:
    if dataclasses.is_dataclass(value):
        return tuple(field.name for field in dataclasses.fields(value))
    return tuple(getattr(value, "__struct_fields__", ()))


def check_same(sent: Any, arrived: Any, where: str) -> None:
    """Names the first part of `sent` that didn't survive. A tuple that arrives as a list has survived."""
    if isinstance(sent, list | tuple) and isinstance(arrived, list | tuple) and len(sent) == len(arrived):
        for index, (mine, theirs) in enumerate(zip(sent, arrived, strict=True)):
            check_same(mine, theirs, f"{where}[{index}]")
    elif isinstance(sent, Mapping) and isinstance(arrived, Mapping):
        for key, mine in sent.items():
            if key not in arrived:
                raise InvalidArguments(f"{where}: the key {brief(key)} would not arrive as it is; JSON keys are text")
            check_same(mine, arrived[key], f"{where}[{brief(key)}]")
    elif type(sent) is type(arrived) and _fields(sent):
        for name in _fields(sent):
            check_same(getattr(sent, name), getattr(arrived, name), f"{where}.{name}")
    elif isinstance(sent, datetime) and isinstance(arrived, datetime) and sent.isoformat() == arrived.isoformat():
        return  # `==` is always false across zones in a repeated hour
    elif isinstance(sent, float) and not math.isfinite(sent):
        raise InvalidArguments(f"{where}: JSON can't hold {sent} (NaN and infinity have no form in it)")
    elif (sent == arrived) is not True:
        raise InvalidArguments(
            f"{where}: the {type(sent).__name__} {brief(sent)} would arrive as the {type(arrived).__name__} "
            f"{brief(arrived)}; give a type hint that matches, or convert it first"
        )


def refusal(sent: Any, where: str, error: Exception) -> InvalidArguments:
    """Why a typed decode failed. NaN turns into null on the way, which would make a puzzling message."""
    if "got `null`" in str(error):
        try:
            check_same(sent, msgspec.json.decode(_encode(sent)), where)
        except InvalidArguments as clearer:
            if "NaN" in str(clearer):
                return clearer
    return InvalidArguments(f"{where}: {error}")


def equal(sent: Any, arrived: Any) -> bool:
    try:
        return (sent == arrived) is True
    except (ValueError, ArithmeticError):  # arrays and signalling NaNs
        return False


class ValueCodec:
    """For one value with one hint: a result, or a step's value."""

    def __init__(self, hint: Any) -> None:
        self.decode = decoder(hint).decode

    def encode(self, value: Any, what: str, limit: int) -> bytes:
        data = encode(value, what, limit)
        try:
            arrived = self.decode(data)
        except msgspec.DecodeError as error:
            raise refusal(value, what, error) from None
        if not equal(value, arrived):
            check_same(value, arrived, what)
        return data


PLAIN = ValueCodec(Any)
