"""Holds the tools and the episodes' environments, inside a process."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from rltui_engine.config.code_name import CodeName
from rltui_engine.config.reward_entry import RewardEntry
from rltui_engine.config.schema import EnvironmentConfig
from rltui_engine.data.columns import ABSENT, lookup
from rltui_engine.environments.protocol import HOOKS, Request, ToolResult
from rltui_engine.environments.toolbox import Toolbox
from rltui_engine.environments.tools import BadArguments, Tool, as_text
from rltui_engine.findings import Finding, error, warning
from rltui_engine.rewards.functions import RewardFunction, as_result
from rltui_engine.usercode.failures import describe
from rltui_engine.usercode.functions import UserFunction
from rltui_engine.usercode.loading import load
from rltui_engine.usercode.overlap import in_thread
from rltui_engine.usercode.protocol import Handler, Signature, Unusable


class _Instance:
    """One episode's environment. Its plain methods share a thread, as a database connection may demand."""

    def __init__(self) -> None:
        self.environment: Any = None
        self._thread = ThreadPoolExecutor(1)

    async def run(self, work: Callable[[], Any]) -> Any:
        try:
            return await in_thread(work, self._thread)
        except asyncio.CancelledError:  # it timed out, and may hold its thread for good
            self._thread = ThreadPoolExecutor(1)
            raise

    async def make(self, factory: UserFunction, args: Mapping[str, Any]) -> None:
        signature = factory.signature
        taken = {key: value for key, value in args.items() if key in signature.names or signature.takes_any}
        self.environment = await self.run(partial(factory, taken))

    async def hook(self, name: str, *arguments: Any) -> Any:
        """None, if there is no such method."""
        method = getattr(self.environment, name, None)
        return await self.run(partial(method, *arguments)) if callable(method) else None


_INSTANCES: dict[int, _Instance] = {}


class Tools(Handler):
    """Calls the tools, and the hooks of the environments."""

    signature = Signature(is_async=True)

    def __init__(self, settings: EnvironmentConfig) -> None:
        self._args = settings.args
        self._factory = UserFunction(load(settings.factory, may_be_class=True)) if settings.factory else None
        self._tools = {(tool := _tool(each, settings)).name: tool for each in settings.tools}

    def secrets(self, request: Request) -> Any:
        return self._args

    async def __call__(self, request: Request) -> Any:
        name, arguments, number = request
        if number is None:
            return await _result(self._tools[name], arguments, in_thread)
        if name == "reset":
            return await self._reset(_INSTANCES.setdefault(number, _Instance()), arguments)
        instance = _INSTANCES[number]
        match name:
            case "respond":
                said = await instance.hook(name, arguments)
                return None if said is None else as_text(said)
            case "get_reward":
                return [as_result(await instance.hook(name))]
            case "close":
                del _INSTANCES[number]
                await instance.hook(name)
                return None
        return await _result(Tool(name, getattr(instance.environment, name), {}), arguments, instance.run)

    async def _reset(self, instance: _Instance, row: Mapping[str, Any]) -> str:
        assert self._factory
        await instance.make(self._factory, self._args)
        reset = UserFunction(instance.environment.reset)
        named = {name: value for name in reset.signature.names if (value := lookup(row, name)) is not ABSENT}
        opening = await instance.run(partial(reset, {**row, **named} if reset.signature.takes_any else named))
        if not isinstance(opening, str | None):
            raise Unusable(f"returned a {type(opening).__name__}, not text for the prompt or None")
        return as_text(opening or "")


class RewardWithEnvironments(Handler):
    """Calls a reward that takes TRL's `environments` for one episode, in the thread of its environment."""

    signature = Signature(is_async=True)

    def __init__(self, entry: RewardEntry) -> None:
        self._reward = RewardFunction(entry)

    def secrets(self, request: Request) -> Any:
        return request.arguments.arguments

    async def __call__(self, request: Request) -> Any:
        assert request.instance is not None
        instance, call = _INSTANCES[request.instance], request.arguments
        call = call._replace(arguments=call.arguments | {"environments": [instance.environment]})
        return await instance.run(partial(self._reward, call))


class Describer(Handler):
    """Answers once, with the `Toolbox` and all that is wrong with it. It calls no tool."""

    signature = Signature(is_async=True)

    def __init__(self, settings: EnvironmentConfig) -> None:
        self._settings = settings
        self._findings: list[Finding] = []
        self._functions: list[Tool] = []
        self._factory: UserFunction | None = None
        for text in settings.tools:
            with self._reporting(f"The tool {CodeName(text).attribute}", "environment.tools"):
                self._functions.append(_tool(text, settings))
        if settings.factory:
            with self._reporting(f"The environment {CodeName(settings.factory).attribute}"):
                self._factory = UserFunction(load(settings.factory, may_be_class=True))

    async def __call__(self, request: None) -> tuple[Toolbox, list[Finding]]:
        methods = await self._methods(self._factory) if self._factory else {}
        own = [Tool(name, method, {}) for name, method in methods.items() if name not in HOOKS]
        schemas: dict[str, dict[str, Any]] = {}
        for tool in (*self._functions, *own):
            key = "environment.factory" if tool in own else "environment.tools"
            advice = ". If it is no tool, begin its name with an underscore" if tool in own else ""
            with self._reporting(f"The tool {tool.name}", key, advice):
                if tool.name in schemas:
                    raise Unusable("has the name of another tool. Rename one")
                schemas[tool.name] = tool.schema()
        if not self._findings:
            self._findings += self._unused_args()
        names = tuple(tool.name for tool in own)
        toolbox = Toolbox(list(schemas.values()), names, "respond" in methods, "get_reward" in methods)
        return toolbox, self._findings

    async def _methods(self, factory: UserFunction) -> dict[str, Callable[..., Any]]:
        """The public ones of an instance, by name, as TRL finds them. No property is read."""
        instance, methods = _Instance(), {}
        with self._reporting(f"The environment {CodeName(self._settings.factory or '').attribute}"):
            if missing := [name for name in factory.signature.required if name not in self._settings.args]:
                raise Unusable(f"needs {' and '.join(map(repr, missing))}. Give it in environment.args")
            await instance.make(factory, self._settings.args)
            for name, member in inspect.getmembers_static(instance.environment):
                is_method = callable(member) or isinstance(member, classmethod)
                if name[0] != "_" and is_method and inspect.ismethod(getattr(instance.environment, name)):
                    methods[name] = getattr(instance.environment, name)
            with suppress(Exception):  # it may count on a reset
                await instance.hook("close")
            if "reset" not in methods:
                raise Unusable("has no method reset(self, **row), which begins an episode")
        return methods

    def _unused_args(self) -> Iterator[Finding]:
        taken = {name for tool in self._functions for name in tool.signature.names}
        factory = self._factory.signature if self._factory else Signature()
        for name in self._settings.args:
            if name not in (*taken, *factory.names) and not factory.takes_any:
                message = f"Neither the factory nor a tool has a parameter {name!r}, so it is unused."
                yield warning("environment-argument-unused", message, "environment.args")

    @contextmanager
    def _reporting(self, subject: str, key: str = "environment.factory", advice: str = "") -> Iterator[None]:
        try:
            yield
        except (Exception, SystemExit) as problem:
            message = f"{subject} {describe(problem, self._settings.args).summary}{advice}."
            self._findings.append(error("environment-unloadable", message, key))


def _tool(text: str, settings: EnvironmentConfig) -> Tool:
    return Tool(CodeName(text).attribute, load(text), settings.args)


async def _result(tool: Tool, arguments: Mapping[str, Any], run: Callable[..., Any]) -> ToolResult:
    try:
        call = tool.bound(arguments)
    except BadArguments as problem:
        return ToolResult(f"Error: {problem}", "arguments")
    return ToolResult(as_text(await run(call)))
