"""Twelve tiny trials as one sweep on two jobs, against twelve separate `fit` commands."""

import json
import os

from measure import PDABENCH, fit, run, scratch

TINY = {
    "data.train_size": 1000,
    "data.val_size": 200,
    "data.test_size": 500,
    "trainer.max_epochs": 2,
}
RATES, SEEDS = [0.001, 0.003, 0.01, 0.03], [0, 1, 2]


def main() -> None:
    with scratch() as folder:
        points = [{"model.lr": rate, "seed": seed} for rate in RATES for seed in SEEDS]
        separate = sum(fit(folder, TINY | point)[0].seconds for point in points)
        parameters: dict[str, object] = {key: {"value": value} for key, value in TINY.items()}
        parameters |= {"model.lr": {"values": RATES}, "seed": {"values": SEEDS}}
        (folder / "sweep.yaml").write_text(json.dumps({"method": "grid", "parameters": parameters}))
        os.environ["PDABENCH_CACHE"] = str(folder / "another-empty-cache")
        together = run(
            [*PDABENCH, "sweep", folder / "sweep.yaml", "--out", folder / "out", "--jobs", 2]
        )
    print(
        f"12 fit commands: {separate:.0f} s. One sweep on two jobs: {together.seconds:.0f} s. "
        f"Ratio {together.seconds / separate:.2f}; the target is at most 0.4."
    )


if __name__ == "__main__":
    main()
