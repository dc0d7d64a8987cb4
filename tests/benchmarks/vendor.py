"""Our multi-core matmul tilings against the vendor's recorded ones, both timed by tilekit's simulator.

Run: python tests/benchmarks/vendor.py [--sample N] [--csv FILE]
Exits with 1 if ours is slower than a vendor tiling that meets the same rules, by more than 2% and its gap.
"""

import argparse
import sys
import time

from tilekit.ascendc import vendor
from tilekit.files import write_atomic


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sample", type=int, help="compare this many random rows, not all")
    parser.add_argument("--csv", help="write every row's figures here")
    options = parser.parse_args()
    start = time.process_time()
    rows = vendor.compare(options.sample, progress=sys.stderr.isatty())
    if options.csv:
        write_atomic(options.csv, rows.to_csv())
    skipped, slower = rows[rows.skipped != ""], rows[rows.slower]
    print("Geometric means of the vendor's figure over ours. The speed-up is a prediction; nothing ran on a device.")
    print(vendor.by_family(rows).round(3).to_string())
    print(
        f"\n{len(rows)} rows in {time.process_time() - start:.0f} CPU s; {rows.same_rules.sum()} meet the same rules."
    )
    print(f"Proven gap: median {rows.gap.median():.2%}, worst {rows.gap.max():.2%}.")
    print(f"\n{len(skipped)} rows could not be compared:")
    for number, cause in skipped.skipped.items():
        print(f"  {number}: {' '.join(cause.splitlines()[:2])}")
    print(f"\nOurs is slower by more than 2% and its gap on {len(slower)} rows:")
    if len(slower):
        print(slower[["chip", "dtype", "m", "n", "k", "dim", "ours_us", "vendor_us", "gap"]].round(3).to_string())
    return int(len(slower) > 0)


if __name__ == "__main__":
    sys.exit(main())
