"""Run a verl command for `train`, `eval` or `doctor`, and report how it ended."""

from collections.abc import Callable

from verl_urlvr.errors import RunError
from verl_urlvr.monitor.run_directory import RunDirectory
from verl_urlvr.plugin import launcher
from verl_urlvr.runs.command import Command
from verl_urlvr.runs.failure import FailureAnalyzer, strip_log_prefix
from verl_urlvr.utils.logs import LOG_PREFIX
from verl_urlvr.utils.redaction import Redactor


def launch_verl(
    command: Command, directory: RunDirectory, on_tick: Callable[[], None], on_message: Callable[[str], None] | None
) -> None:
    """Run `command` to its end, with its output redacted and appended to the directory's log.

    Args:
        on_tick: Called several times per second.
        on_message: Called with each message that the plugin logs for the user.

    Raises:
        RunError: verl failed. The message names the root cause.
        SystemExit: This process received SIGTERM or SIGHUP.
    """
    analyzer = FailureAnalyzer()

    def on_line_read(raw_line: str) -> None:
        analyzer.add_line(line := strip_log_prefix(raw_line))
        if on_message and line.startswith(LOG_PREFIX):
            on_message(line.removeprefix(LOG_PREFIX))

    status = launcher.run(
        command.argv,
        env=command.hardware.environment,
        log=directory.log,
        local=command.hardware.address is None,
        on_tick=on_tick,
        on_line=on_line_read,
        redact=Redactor(command.build_record()).redact,
        grace_period=command.method.options.grace_period,
    )
    if status != 0:
        cause = analyzer.describe_failure(status, directory.path)
        raise RunError(f"{cause}\nverl ended with status {status}. Its full log is {directory.log}")
