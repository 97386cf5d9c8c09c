"""A handler's parameters: binds a call to a JSON object by name, and rebuilds the call from it."""

import contextlib
import inspect
import typing
from collections.abc import Callable, Mapping
from functools import cached_property
from types import SimpleNamespace
from typing import Any

import msgspec
from msgspec.structs import asdict

from stoker.model import codec
from stoker.model.errors import InvalidArguments, StokerError

split_arguments = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode

_Kind = inspect.Parameter
_ABSENT = object()


class UnknownArgument(InvalidArguments):
    """The payload names a parameter that this version of the task lacks."""


def hint_of(function: Callable[..., Any], annotation: Any) -> Any:
    """Resolved one at a time, so that a name imported only for type checkers leaves the other hints in force."""
    if annotation is _Kind.empty:
        return Any
    function = inspect.unwrap(function)
    holder = SimpleNamespace(__annotations__={"hint": annotation})
    try:
        hint = typing.get_type_hints(holder, getattr(function, "__globals__", {}), include_extras=True)["hint"]
    except (NameError, TypeError, AttributeError):
        return Any
    return Any if hint is object else hint


class Signature:
    def __init__(self, function: Callable[..., Any], name: str) -> None:
        self.name = name
        self._function = function
        self._signature = inspect.signature(function)
        every = self._signature.parameters.values()
        self._rest = next((p for p in every if p.kind is _Kind.VAR_POSITIONAL), None)
        self._extra = next((p for p in every if p.kind is _Kind.VAR_KEYWORD), None)
        self._positional = [p for p in every if p.kind in (_Kind.POSITIONAL_ONLY, _Kind.POSITIONAL_OR_KEYWORD)]
        self._order = [p.name for p in self._positional]
        self._by_keyword = not self._rest and all(p.kind is not _Kind.POSITIONAL_ONLY for p in every)
        self.names = [p.name for p in every if p is not self._extra]
        self.required = {p.name for p in every if p.default is p.empty and p not in (self._rest, self._extra)}

    # Hints are read at first use, when the classes that they name have been defined.
    @cached_property
    def hints(self) -> dict[str, Any]:
        hints = {name: hint_of(self._function, self._signature.parameters[name].annotation) for name in self.names}
        if self._rest:
            hints[self._rest.name] = list.__class_getitem__(hints[self._rest.name])
        for name in self.names:
            if self._signature.parameters[name].default is None:
                hints[name] = typing.Optional[hints[name]]  # noqa: UP045
        return hints

    @cached_property
    def extra_hint(self) -> Any:
        """The hint of `**kwargs`, or None where the handler takes none."""
        return hint_of(self._function, self._extra.annotation) if self._extra else None

    @cached_property
    def result(self) -> codec.ValueCodec:
        return codec.ValueCodec(hint_of(self._function, self._signature.return_annotation))

    @cached_property
    def may_return_none(self) -> bool:
        try:
            return self.result.decode(b"null") is None
        except msgspec.DecodeError:
            return False

    @cached_property
    def _decoders(self) -> dict[str, Callable[[msgspec.Raw], Any]]:
        return {name: codec.decoder(hint).decode for name, hint in self.hints.items()}

    @cached_property
    def _decode_extra(self) -> Callable[[msgspec.Raw], Any] | None:
        return codec.decoder(self.extra_hint).decode if self._extra else None

    @cached_property
    def _decode_whole(self) -> Callable[[bytes], Any] | None:
        """Checks and rebuilds all the arguments in one pass, where msgspec can express the signature."""
        fields = [(name, hint) if name in self.required else (name, hint, _ABSENT) for name, hint in self.hints.items()]
        try:
            whole = msgspec.defstruct("Arguments", fields, kw_only=True, forbid_unknown_fields=True, gc=False)
            return None if self._extra else codec.strict_decoder(whole).decode
        except (TypeError, NameError, ValueError):
            return None

    def defaults(self) -> dict[str, str]:
        found = {}
        for name, parameter in self._signature.parameters.items():
            if parameter.default is not parameter.empty:
                with contextlib.suppress(StokerError, TypeError, ValueError):
                    found[name] = codec.canonical(parameter.default).decode()
        return found

    def bind(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """Names every argument. `encode` finds those that are missing or unknown."""
        arguments = dict(zip(self._order, args))  # noqa: B905 (the keyword doubles the cost)
        if len(args) > len(arguments):
            if not self._rest:
                raise InvalidArguments(f"{self.name} takes {len(arguments)} positional arguments, and got {len(args)}")
            arguments[self._rest.name] = list(args[len(arguments) :])
        for name, value in kwargs.items():
            if name in arguments:
                raise InvalidArguments(f"{self.name} got two values for the argument {name!r}")
            arguments[name] = value
        return arguments

    def encode(self, arguments: dict[str, Any], limit: int) -> bytes:
        try:
            payload = codec.encode(arguments, self.name, limit)
        except InvalidArguments:
            for name, value in arguments.items():
                codec.encode(value, self._where(name), limit)
            raise
        arrived = self.decode(payload, arguments)
        if not codec.equal(arguments, arrived):
            for name, value in arguments.items():
                codec.check_same(value, arrived[name], self._where(name))
        return payload

    def decode(self, payload: bytes, sent: Mapping[str, Any] | None = None) -> dict[str, Any]:
        try:
            arguments = asdict(self._decode_whole(payload)) if self._decode_whole else None
        except (ValueError, msgspec.DecodeError, RecursionError):
            arguments = None
        if arguments is None:
            return self._decode_each(payload, sent)
        if len(arguments) > len(self.required):
            return {name: value for name, value in arguments.items() if value is not _ABSENT}
        return arguments

    def _decode_each(self, payload: bytes, sent: Mapping[str, Any] | None) -> dict[str, Any]:
        """Slower, and able to say which argument is wrong."""
        try:
            arguments: dict[str, Any] = split_arguments(payload)
        except (ValueError, msgspec.DecodeError, RecursionError) as error:
            raise InvalidArguments(f"{self.name}: the arguments are not a JSON object: {error}") from None
        decoders = self._decoders
        if not (arguments.keys() <= decoders.keys() or self._extra):
            unknown = next(name for name in arguments if name not in decoders)
            raise UnknownArgument(f"{self.name} has no parameter {unknown!r}; it takes ({', '.join(self.names)})")
        if not self.required <= arguments.keys():
            missing = next(name for name in self.names if name in self.required and name not in arguments)
            raise InvalidArguments(f"{self.name} is missing the argument {missing!r}")
        for name, raw in arguments.items():
            try:
                arguments[name] = (decoders.get(name) or self._decode_extra)(raw)  # type: ignore[misc]
            except (ValueError, msgspec.DecodeError, RecursionError) as error:
                raise codec.refusal(sent and sent[name], self._where(name), error) from None
        return arguments

    def call(self, arguments: dict[str, Any]) -> Any:
        if self._by_keyword:
            return self._function(**arguments)
        keywords = dict(arguments)
        args = [keywords.pop(parameter.name, parameter.default) for parameter in self._positional]
        if self._rest:
            args += keywords.pop(self._rest.name, ())
        return self._function(*args, **keywords)

    def _where(self, name: str) -> str:
        return f"{self.name}, argument {name!r}"
