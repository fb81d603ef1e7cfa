"""The peak memory and CPU time of `urlvr prepare --task`, on synthetic text of several sizes.

python -m benchmarks.external.corpus MEGABYTES... [-- flags of urlvr prepare]
"""

import os
import random
import string
import subprocess
import sys
import tempfile
from pathlib import Path


def write_document(path: Path, megabytes: int) -> None:
    """Write one document, sampled from 50,000 sentences whose words follow Zipf's law."""
    rng = random.Random(0)
    vocabulary = ["".join(rng.choices(string.ascii_lowercase, k=rng.randint(2, 9))) for _ in range(20_000)]
    words = iter(rng.choices(vocabulary, [1 / rank for rank in range(1, len(vocabulary) + 1)], k=1_600_000))
    sentences = [
        " ".join(next(words) for _ in range(rng.randint(6, 30))).capitalize() + rng.choice([". "] * 5 + [".\n\n"])
        for _ in range(50_000)
    ]
    with path.open("w") as file:
        while file.tell() < megabytes << 20:
            file.write("".join(rng.choices(sentences, k=1000)))


def main() -> None:
    arguments = sys.argv[1:]
    separator_index = arguments.index("--") if "--" in arguments else len(arguments)
    flags = arguments[separator_index + 1 :] or ["--task", "next_segment"]
    for megabytes in map(int, arguments[:separator_index]):
        with tempfile.TemporaryDirectory() as temp_directory:
            text_path, output_path = Path(temp_directory, "document.txt"), Path(temp_directory, "tasks.parquet")
            write_document(text_path, megabytes)
            command = [sys.executable, "-m", "verl_urlvr.cli", "prepare", text_path, "--out", output_path, *flags]
            process = subprocess.Popen(command)
            _, status, usage = os.wait4(process.pid, 0)
            if status:
                sys.exit(f"urlvr prepare failed with exit code {os.waitstatus_to_exitcode(status)}.")
            seconds = usage.ru_utime + usage.ru_stime
            print(f"{megabytes} MiB: {usage.ru_maxrss >> 10} MiB of peak memory, {seconds:.0f} CPU seconds", flush=True)


if __name__ == "__main__":
    main()
