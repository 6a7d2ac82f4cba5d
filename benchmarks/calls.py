#!/usr/bin/env python3
"""Times `sim profile` beside Callgrind on code that does little but call. Needs a release build, gcc and valgrind."""

import argparse
import os
import tempfile
from pathlib import Path
from statistics import median

from speed import CACHEGRIND, ROOT, print_table, run

SOURCE = """
__attribute__((noipa)) long leaf(long x) { return 3 * x + 1; }
__attribute__((noipa)) long pair(long x) { return leaf(x) + leaf(x + 1); }
__attribute__((noipa)) long fibonacci(long n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
int main(int count, char **words) {
    long sum = count > 1 ? fibonacci(31) : 0;
    for (long i = 0; count == 1 && i < 2000000; i++) sum += pair(i);
    return sum == 0;
}
"""
PROGRAMS = {"leaves": ["./calls"], "recursion": ["./calls", "deep"]}
CALLGRIND = [word.replace("cachegrind", "callgrind") for word in CACHEGRIND]
MODES = {"counts": ["--counts-only"], "timing": []}
REPEATS = 3


def speedups(sim: str, program: list[str]) -> list[str]:
    run([sim, "record", "-o", "trace.bin", "--", *program])

    def speedup(options: list[str]) -> float:
        profile = [sim, "profile", "trace.bin", "--model", "skylake", *options]
        return run([*CALLGRIND, *program]).seconds / run(profile).seconds

    return [f"{median(speedup(options) for _ in range(REPEATS)):.2f}" for options in MODES.values()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sim", type=Path, default=ROOT / "target/release/sim")
    sim = str(parser.parse_args().sim.resolve())
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        Path("calls.c").write_text(SOURCE)
        run(["gcc", "-O1", "-g", "calls.c", "-o", "calls"])
        rows = ([name, *speedups(sim, program)] for name, program in PROGRAMS.items())
        print_table(["Times as fast as Callgrind", *MODES], rows)


if __name__ == "__main__":
    main()
