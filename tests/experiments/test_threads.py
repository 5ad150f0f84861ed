"""Runs with several threads a rank. The sanitizers take these too."""

import pytest
from program import result

TRAIN = ["train", "--layers", 2, "--steps", 2, "--batch", 3, "--seq", 12, "--device", "cpu"]
SIMULATE = ["simulate", "-np", 3, "--network", "1gbit"]


@pytest.mark.parametrize(
    ("model", "sync"), [("tiny", ["ps", "--placement", "hybrid"]), ("tiny-moe", ["ring"])]
)
def test_threads_on_real_ranks_and_in_fibers_give_the_loss_of_one(model, sync):
    options = ["--model", model, "--sync", *sync]
    alone = result(*TRAIN, "--model", model, "--threads", 1)
    real = result(*TRAIN, *options, "--threads", 2, ranks=3)
    simulated = result(*SIMULATE, *TRAIN, *options, "--threads", 3)
    assert real["loss"] == pytest.approx(alone["loss"], rel=1e-4)
    assert simulated["loss"] == pytest.approx(alone["loss"], rel=1e-4)
