"""What RL adds to a few demonstrations, beside imitating them for any length of time.

    python -m benchmarks.few quickstart --out runs/few --plot docs/quickstart.svg

Runs take one core each. Run it again to resume.
"""

import argparse
import os
from pathlib import Path

from benchmarks.measure import finished_sweep
from turngym.cli.sweep.picture import draw
from turngym.cli.sweep.tables import as_markdown


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("recipe")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--plot", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2, 3, 4])
    parser.add_argument("--lengths", type=int, nargs="+", default=[75, 300, 600, 1200], help="of imitation, in steps")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    args = parser.parse_args()
    cells = {"Imitation, then RL": []}
    for steps in args.lengths:
        alone = [f"warm_start.steps={steps}", f"warm_start.decay_steps={steps}", "train.steps=0"]
        cells[f"Imitation for {steps} steps"] = alone
    summary = finished_sweep(args.recipe, cells, args.seeds, args.out, [], args.jobs)
    print(as_markdown(summary))
    if args.plot:
        args.plot.write_text(draw(summary | {"cells": summary["cells"][:1]}, "episodes"))


if __name__ == "__main__":
    main()
