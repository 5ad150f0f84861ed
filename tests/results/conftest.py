"""Small studies that the program makes once for all tests of the Python package."""

import matplotlib
import matplotlib.pyplot as plt
import pytest
from program import HOSTILE_NAME, result

matplotlib.use("agg")

STUDIES = {
    "training": f"""
        question = <script>alert(1)</script>?
        launcher = simulate
        device = cpu
        layers = 1
        seq = 8
        steps = 3
        batch = 2*workers
        jitter = 20us
        repeats = 2
        workers = 2, 4
        network = 100mbit, 10gbit
        [case ring]
        trace = on
        [case {HOSTILE_NAME}]
        sync = ps
        placement = dedicated
    """,
    "benches": """
        command = bench
        sync = ring,ps |
        sizes = 4K, 64K
        ranks = 2
        n = 3
        w = 0
        [case mapped]
        [case messages]
        mapped = off
        [case model]
        launcher = simulate
        network = 100gbit
    """,
}


def swept(name, factory):
    folder = factory.mktemp(name)
    (folder / f"{name}.ini").write_text(STUDIES[name])
    result("sweep", folder / f"{name}.ini", "--out", folder / "out")
    return folder / "out"


@pytest.fixture(scope="session")
def training(tmp_path_factory):
    return swept("training", tmp_path_factory)


@pytest.fixture(scope="session")
def benches(tmp_path_factory):
    return swept("benches", tmp_path_factory)


@pytest.fixture(autouse=True)
def closing_figures():
    yield
    plt.close("all")
