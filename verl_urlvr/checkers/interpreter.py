"""Run model-written Python in Monty, an interpreter without files, network, clock or host calls.

Model-written code runs nowhere else in this package. Only the `repr` of a result leaves the sandbox: an object such
as a list that contains one sublist twice, 60 levels deep, is small there, but would take forever to compare here.
"""

import atexit
import functools
import importlib.util
import os
import sys
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from pydantic import Field

from verl_urlvr.checkers.python_source import MAX_LITERAL_LENGTH, Value, parse_literal
from verl_urlvr.errors import ConfigError
from verl_urlvr.rewards.contract import Options, SettingGetter

MAX_PRINTED_BYTES = 1 << 20
MAX_PROCESSES = 32

# A worker that is inside one long operation, such as a huge power, is killed this long after the time limit.
_GRACE_SECONDS = 0.05
# The wall-clock limit, for a worker that is stuck without using the CPU, is this multiple of the time limit plus 1 s.
_WALL_CLOCK_FACTOR = 60
# No host handler is passed, so each of these calls raises.
_OS_POLICY: Any = {"datetime": "call_host", "sleep": "call_host", "random_start": "call_host"}
_LIMIT_ERRORS = (TimeoutError, MemoryError, RecursionError)

# One feed, so that the time limit covers all of a program's calls. The program has its own namespace, and cannot
# reach these variables. A call's entry is the repr of its result, None if it raised, or False if it exceeded a limit.
_DRIVER = """
namespace = {"__name__": "solution"}
for source in sources:
    exec(source, namespace)
entries = []
for call in calls:
    try:
        result = eval(call, namespace)
        text = repr(dict(result) if isinstance(result, dict) else result)
        entries.append(len(text) <= max_length and text)
    except RecursionError:
        entries.append(False)
    except Exception:
        entries.append(None)
entries
"""

_pool_lock = threading.Lock()


@dataclass(frozen=True)
class Program:
    """What runs in one fresh interpreter.

    Attributes:
        source: The module.
        calls: Expressions that are evaluated after it, in order.
        tests: Statements that run in its namespace before the calls.
    """

    source: str
    calls: tuple[str, ...] = ()
    tests: str = ""


@dataclass(frozen=True)
class Execution:
    """The outcome of a program.

    Attributes:
        outputs: For each call its result, or None if it failed or the result is not a literal.
        error: What ended the program early, in which case every output is None.
        has_exceeded_limit: Whether it reached the limit on time, memory, recursion depth or output.
    """

    outputs: tuple[Value | None, ...]
    error: BaseException | None = None
    has_exceeded_limit: bool = False


class InterpreterOptions(Options):
    """The limits of the interpreter, and the base options of a reward that uses it."""

    program_seconds: float = Field(2.0, ge=0.01, le=600)
    """The CPU time limit of one program, for all of its calls together."""
    program_megabytes: int = Field(256, ge=8, le=65_536)
    """The memory limit of one program."""

    def collect_config_errors(self, get_setting: SettingGetter) -> Iterator[str]:
        yield from super().collect_config_errors(get_setting)
        try:
            require_interpreter()
        except ConfigError as error:
            yield str(error)


DEFAULT_LIMITS = InterpreterOptions.model_construct()


def require_interpreter() -> None:
    """Raise ConfigError if the extra `code` is not installed."""
    if importlib.util.find_spec("pydantic_monty") is None:
        raise ConfigError(
            "Running programs requires pydantic-monty, which is not installed. Run: pip install 'verl-urlvr[code]'"
        )


def run_programs(programs: Sequence[Program | None], limits: InterpreterOptions = DEFAULT_LIMITS) -> list[Execution]:
    """Run each distinct program once, one per core at a time, and return an execution for each of `programs`.

    The time limit counts CPU time, so a program's outcome does not depend on what else is running. None, for a
    response without a program, gets an execution without outputs.

    Raises:
        ConfigError: The extra `code` is not installed.
    """
    with _pool_lock:
        pool, executor = _start_pool(os.getpid(), limits.program_seconds)
    distinct = list(dict.fromkeys(filter(None, programs)))
    map_function = executor.map if len(distinct) > 1 else map
    executions = dict(zip(distinct, map_function(functools.partial(_run_program, pool, limits), distinct), strict=True))
    return [executions[program] if program else Execution(()) for program in programs]


def compute_limit_rate(executions: Sequence[Execution]) -> float:
    """Return the share of `executions` that exceeded a limit, or 0 if there are none."""
    return sum(execution.has_exceeded_limit for execution in executions) / max(1, len(executions))


@functools.cache
def _start_pool(process_id: int, seconds: float) -> tuple[Any, ThreadPoolExecutor]:
    """Return worker processes and a thread for each. `process_id` keeps a forked child from using its parent's."""
    require_interpreter()
    from joblib import cpu_count
    from pydantic_monty import Monty

    process_count = min(cpu_count(), MAX_PROCESSES)
    pool = Monty(
        max_processes=process_count,
        execution_clock="cpu" if sys.platform == "linux" else "wall",
        request_timeout=_WALL_CLOCK_FACTOR * (seconds + 1),
        feed_duration_limit_grace=_GRACE_SECONDS,
    ).__enter__()
    atexit.register(lambda: pool.__exit__(None, None, None) if os.getpid() == process_id else None)
    return pool, ThreadPoolExecutor(process_count, "urlvr-interpreter")


def _run_program(pool: Any, limits: InterpreterOptions, program: Program) -> Execution:
    from pydantic_monty import CollectString, MontyCrashedError, MontyError

    resources = {"max_feed_duration_secs": limits.program_seconds, "max_memory": limits.program_megabytes << 20}
    sources = list(filter(None, [program.source, program.tests]))
    inputs = {"sources": sources, "calls": list(program.calls), "max_length": MAX_LITERAL_LENGTH}
    try:
        with pool.checkout(limits=resources, os_policy=_OS_POLICY) as session:
            entries = session.feed_run(_DRIVER, inputs=inputs, print_callback=CollectString(MAX_PRINTED_BYTES))
    except MontyError as error:
        has_exceeded_limit = isinstance(error, MontyCrashedError) or isinstance(error.exception(), _LIMIT_ERRORS)
        return Execution((None,) * len(program.calls), error.exception(), has_exceeded_limit)
    outputs = tuple(parse_literal(entry) if entry else None for entry in entries)
    return Execution(outputs, has_exceeded_limit=False in entries)
