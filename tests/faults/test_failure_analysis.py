"""The cause of a failure, from output in the formats of Python, Ray and vLLM."""

from verl_urlvr.runs.failure import FailureAnalyzer, strip_log_prefix

WORKER, ENGINE = (
    "\x1b[36m(WorkerDict pid=7, ip=10.0.0.2)\x1b[0m ",
    "(EngineCore pid=9) ERROR 01-08 12:00:00 [core.py:9] ",
)
DRIVER_ERROR = ['  File "main_ppo.py", line 1, in main', "RuntimeError: no materializable trajectories"]


def describe_failure(lines, directory, exit_status=1):
    analyzer = FailureAnalyzer()
    for line in lines:
        analyzer.add_line(strip_log_prefix(line + "\n"))
    return analyzer.describe_failure(exit_status, directory)


def test_earliest_exception_is_shown_once_in_long_log(tmp_path):
    traceback = ["Traceback (most recent call last):", '  File "model.py", line 5, in forward', "    x = y"]
    error = [WORKER + ENGINE + line for line in [*traceback, "torch.OutOfMemoryError: CUDA out of memory."]]
    description = describe_failure([*error * 50, *["UserWarning: unrelated"] * 10_000, *DRIVER_ERROR], tmp_path)
    errors = description.partition("earliest first:\n")[2].splitlines()
    assert errors[::2] == ["  torch.OutOfMemoryError: CUDA out of memory.", f"  {DRIVER_ERROR[1]}"]
    assert errors[1].strip() == 'File "model.py", line 5, in forward'


def test_fatal_message_suppresses_later_errors(tmp_path):
    lines = [f"{WORKER}[urlvr fatal] A worker died.", f"{WORKER}[urlvr fatal] Details.", *DRIVER_ERROR]
    assert describe_failure(lines, tmp_path) == "A worker died.\nDetails."


def test_package_error_is_shown_in_full(tmp_path):
    lines = [DRIVER_ERROR[0], "verl_urlvr.errors.ConfigError: First.", "Second.", "", "Set HYDRA_FULL_ERROR=1"]
    assert describe_failure(lines, tmp_path) == "First.\nSecond."


def test_full_disk_and_sigkill_are_named(tmp_path):
    assert describe_failure([f"{WORKER}OSError: [Errno 122] Disk quota exceeded"], tmp_path).startswith(
        "A disk is full"
    )
    assert "SIGKILL" in describe_failure([], tmp_path, exit_status=137)
