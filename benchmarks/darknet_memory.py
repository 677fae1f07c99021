"""Peak RAM of a whole conversion, over the size of the weights file: python benchmarks/darknet_memory.py CFG WEIGHTS

Any further arguments go to `trtstudio convert`. The figure is the sum over the command and all its children.
"""

import contextlib
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import psutil

SAMPLE_SECONDS = 0.005


def resident_bytes(process: psutil.Process) -> int:
    total = 0
    with contextlib.suppress(psutil.Error):
        for member in (process, *process.children(recursive=True)):
            total += member.memory_info().rss
    return total


def main() -> None:
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    size = Path(sys.argv[2]).stat().st_size
    lines, peaks = ["Starting"], {}
    with tempfile.TemporaryDirectory() as scratch:
        command = [sys.executable, "-m", "trtstudio", "convert", *sys.argv[1:], "-o", f"{scratch}/export"]
        process = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
        listener = threading.Thread(target=lambda: [lines.append(line.strip()) for line in process.stderr])
        listener.start()
        while process.poll() is None:
            stage = next((line for line in reversed(lines) if line.endswith("...")), lines[0])
            peaks[stage] = max(peaks.get(stage, 0), resident_bytes(process))
            time.sleep(SAMPLE_SECONDS)
        listener.join()
    if process.returncode:
        sys.exit("\n".join(lines[1:]))
    print("| Stage | Peak, MB | Over the weights file |")
    for stage, peak in (*peaks.items(), ("Whole conversion", max(peaks.values()))):
        print(f"| {stage.rstrip('.')} | {peak / 1e6:,.0f} | {peak / size:.2f} |")


if __name__ == "__main__":
    main()
