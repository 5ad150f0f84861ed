"""Simulated runs and their tables."""

import os
from pathlib import Path

import h5py
import pytest
from program import result


def seeds(usual):
    """Those that SYNCLAB_SEEDS asks for, as in 1000 or 500-999, or else so many."""
    first, _, last = os.environ.get("SYNCLAB_SEEDS", str(usual)).rpartition("-")
    return range(int(first), int(last) + 1) if first else range(int(last))


def simulate(ranks, network, *options):
    """`network` is what --network takes, or the text of a file."""
    if "=" in network:
        Path("network.ini").write_text(network)
        network = "network.ini"
    return result("simulate", "-np", ranks, "--network", network, *options)


def table(summary, name):
    with h5py.File(summary["file"]) as file:
        return {column: values[:] for column, values in file[name].items()}


def assert_no_link_is_above_its_rate(summary):
    ports, links = table(summary, "ports"), table(summary, "links")
    assert ports["utilisation"].max() <= 1 + 1e-9
    assert ports["bytes"].sum() == pytest.approx(2 * table(summary, "traffic")["bytes"].sum())
    assert (table(summary, "link_loads")["utilisation"] <= 1 + 1e-9).all()
    assert (links["bytes"] / links["bytes_per_s"] <= links["busy_s"] * (1 + 1e-9)).all()
