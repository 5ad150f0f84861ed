"""What `make install`, `make dist` and `make cluster-check` give."""

import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from program import BUILD, MPIRUN, ROOT, SYNCLAB, environment, run

CLUSTER_CHECK = ROOT / "scripts" / "cluster_check.py"


def call(*words, env=None, **how):
    words = [str(word) for word in words]
    done = subprocess.run(words, env=environment(env), capture_output=True, text=True, **how)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_a_model_outside_the_tree_trains_through_the_installed_library():
    prefix = Path.cwd() / "prefix"
    make = ["make", "-C", ROOT, f"BUILD={os.path.relpath(BUILD, ROOT)}", f"PREFIX={prefix}"]
    call(*make, "install")
    study = prefix / "share/synclab/studies/mixed-devices.ini"
    assert str(prefix) in call(prefix / "bin/synclab", "sweep", study, "--dry-run")
    shutil.copytree(prefix / "share/synclab/docs/examples/own-model", "example")
    call("make", "-C", "example", env={"PKG_CONFIG_PATH": str(prefix / "lib/pkgconfig")})

    # Without the build's precompiled headers, which would hide a missing include.
    flags = call("pkg-config", "--cflags", prefix / "lib/pkgconfig/synclab.pc").split()
    public = ["collectives/per_rank.h", "experiments/own_backend.h", "experiments/program.h"]
    headers = [prefix / "include/synclab" / name for name in public]
    call(os.environ.get("CXX", "g++"), *flags, "-fsyntax-only", "-x", "c++", *headers)

    features = np.sin(np.outer(np.arange(240), np.arange(1, 17)))
    weights = np.zeros(16)
    for _ in range(20):
        weights -= 0.5 * features.T @ features @ (weights - np.arange(16)) / 240
    for options in (["ring"], ["ps", "--placement", "dedicated"]):
        printed = call(MPIRUN, "-np", 3, "example/own-model", "--sync", *options)
        assert np.array(printed.split(), dtype=float) == pytest.approx(weights, abs=1e-4)

    call(*make, "uninstall")
    assert not [path for path in prefix.rglob("*") if path.is_file()]


@pytest.mark.slow
@pytest.mark.parametrize("source", ["archive", "git"])
def test_an_installation_outlives_its_checkout(source):
    call("git", "clone", "-q", ROOT.as_uri(), "checkout")
    commit = call("git", "-C", "checkout", "rev-parse", "--short=12", "HEAD").strip()
    package = f"git+{Path('checkout').resolve().as_uri()}"
    tree = Path("checkout")
    if source == "archive":
        call("make", "-C", "checkout", "dist")
        (package,) = Path("checkout/build").glob("synclab-*.tar.gz")
        call("tar", "xf", package, "-C", "checkout/build")
        tree = package.with_name(package.name.removesuffix(".tar.gz"))
    call("make", "-C", tree, "install", f"PREFIX={Path.cwd()}/prefix")
    call(sys.executable, "-m", "venv", "venv")
    call("venv/bin/pip", "install", "-q", package)
    shutil.rmtree("checkout")

    assert commit in call("prefix/bin/synclab", "--version")
    call(MPIRUN, "-np", 2, "prefix/bin/synclab", "train", "--steps", 5, "--out", "runs/a.h5")
    call("venv/bin/synclab-plot", "report", "runs")
    assert Path("runs/report/loss.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() != "x86_64", reason="it emulates an older x86 processor")
def test_an_older_processor_is_told_what_it_lacks():
    call(ROOT / "scripts" / "install-packages", "emulation")
    done = run("-cpu", "Nehalem", SYNCLAB, "--version", program="qemu-x86_64")
    assert done.returncode == 2
    assert "needs avx, which this node's processor lacks" in done.stderr


def test_the_cluster_check_does_not_pass_on_one_host():
    Path("hosts").write_text("localhost slots=2  # no cluster\n")
    done = run(CLUSTER_CHECK, "--program", SYNCLAB, "--hostfile", "hosts", program=sys.executable)
    assert done.returncode == 1
    assert "FAILED all ranks ran on one host" in done.stdout


@pytest.mark.slow
def test_the_cluster_check_passes_on_two_hosts_that_are_namespaces():
    Path("hosts").write_text("10.9.0.2 slots=2\n10.9.0.3 slots=2\n")
    check = [sys.executable, CLUSTER_CHECK, "--program", SYNCLAB, "--hostfile", "hosts"]
    printed = call(ROOT / "tests" / "support" / "two-hosts", *check, "--sizes", "4K,4M")
    assert "on 4 ranks of 2 hosts" in printed
    assert {"ps", "ring", "mpi", "low-latency", "tiny-moe", "Passed;"} <= set(printed.split())
