"""How the report scales: its size, the time and memory to build it, and the time to open it.

    python benchmarks/report_scale.py RESULTS

RESULTS holds real runs of `standard`. They are copied under other backend names, and with other
seeds in their case lines, to reach each size. Opening is timed if Chromium and playwright are
installed.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from importlib.util import find_spec
from itertools import cycle, islice, pairwise
from pathlib import Path

from opconform.results.records import Run
from opconform.results.store import Writer, read_runs

#: A name, the number of backends, and the rows of each (None: as many as the real run has).
SIZES = (
    ("standard on 8 backends", 8, None),
    ("a million rows, 10 backends", 10, 100_000),
    ("a million rows, 1 backend", 1, 1_000_000),
)
VIEWS = ("view=matrix", "view=cases&disagree=yes", "view=cases&q=stride", "view=accuracy")


def write_copy(run: Run, name: str, size: int | None, folder: Path) -> int:
    size = size or len(run.rows)
    writer = Writer(folder, run.header | {"backend": name, "planned": size})
    for seed, start in enumerate(range(0, size, len(run.rows))):
        suffix = f" seed={1000 + seed}" if seed else ""
        writer.write(row | {"case": row["case"] + suffix} for row in run.rows[: size - start])
    writer.finish(run.findings, {})
    return size


def build(folder: Path) -> str:
    started = time.perf_counter()
    command = [sys.executable, "-m", "opconform", "report", str(folder)]
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    if status:
        sys.exit("the report failed")
    peak = usage.ru_maxrss / 2 ** (20 if sys.platform == "darwin" else 10)
    return (
        f"built in {time.perf_counter() - started:.1f} s "
        f"({usage.ru_utime + usage.ru_stime:.1f} s of CPU) and {peak:.0f} MiB"
    )


def browse(page_path: Path) -> str:
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not (chromium and find_spec("playwright")):
        return "not opened"
    from playwright.sync_api import sync_playwright

    # Waits for the new view to be drawn.
    switch = """hash => new Promise(done => {
        addEventListener("hashchange", () => requestAnimationFrame(() => setTimeout(done)));
        location.hash = hash;
    })"""
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        times = [time.perf_counter()]
        page.goto(page_path.as_uri())
        page.wait_for_selector("body[data-ready]")
        times.append(time.perf_counter())
        for view in VIEWS:
            page.evaluate(switch, view)
            times.append(time.perf_counter())
    opening, *views = (b - a for a, b in pairwise(times))
    return f"opens in {opening:.2f} s, slowest view {max(views):.2f} s"


def main(results: Path) -> None:
    runs = [run for run in read_runs([results]) if run.rows]
    for title, backends, size in SIZES:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            rows = sum(
                write_copy(run, f"{run.header['backend']}-{number}", size, folder)
                for number, run in enumerate(islice(cycle(runs), backends))
            )
            built, page = build(folder), folder / "report.html"
            megabytes = page.stat().st_size / 1e6
            print(f"{title}: {rows:,} rows, {megabytes:.1f} MB, {built}, {browse(page)}")


if __name__ == "__main__":
    main(Path(sys.argv[1])) if len(sys.argv) == 2 else sys.exit(__doc__)
