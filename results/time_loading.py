"""Times load_study on a sweep of 1,000 runs. Usage: time_loading.py SYNCLAB FOLDER"""

import subprocess
import sys
import time
from pathlib import Path

import synclab

STUDY = """
launcher = simulate
model = vgg16
bucket = 1G
chunk = 256M
steps = 2
sync = ring, ps
workers = 2..6
network = 1gbit..10gbit +1gbit
repeats = 10
"""


def main() -> None:
    program, folder = sys.argv[1], Path(sys.argv[2])
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "thousand.ini").write_text(STUDY)
    subprocess.run([program, "sweep", folder / "thousand.ini", "--out", folder], check=True)
    for _ in range(3):
        start_s = time.perf_counter()
        runs = len(synclab.load_study(folder))
        print(f"load_study: {runs} runs in {time.perf_counter() - start_s:.2f} s, measured")


if __name__ == "__main__":
    main()
