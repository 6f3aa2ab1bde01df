"""Trains the quickstart at several learning rates, one after another, and plots their rewards in sweep.png.

Arguments are overrides for every run, such as train.steps=5. It needs matplotlib.
"""

import sys

from matplotlib.figure import Figure

import rltui

figure = Figure()
axes = figure.subplots(subplot_kw={"xlabel": "step", "ylabel": "mean reward"})
for rate in (2e-6, 2e-5):
    run = rltui.launch("quickstart", [*sys.argv[1:], {"train.lr": rate}])
    print(f"Training at {rate:g}. To watch: rltui attach {run.name}")
    if run.wait() != "completed":
        sys.exit(run.events()[-1].get("message", f"{run.name} was stopped."))
    steps = [row for row in run.metrics() if "reward/mean" in row]  # step 0 has only an eval
    axes.plot([row["step"] for row in steps], [row["reward/mean"] for row in steps], label=f"lr {rate:g}")
axes.legend()
figure.savefig("sweep.png")
print("Wrote sweep.png")
