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
RELEASED = ROOT / "tests" / "data" / "examples-1"


def call(*words, env=None, **how):
    words = [str(word) for word in words]
    done = subprocess.run(words, env=environment(env), capture_output=True, text=True, **how)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    prefix = tmp_path_factory.mktemp("installed") / "prefix"
    make = ["make", "-C", ROOT, f"BUILD={os.path.relpath(BUILD, ROOT)}", f"PREFIX={prefix}"]
    call(*make, "install")
    yield prefix
    call(*make, "uninstall")
    assert not [path for path in prefix.rglob("*") if path.is_file()]


def build(prefix, folder, *words):
    shutil.copytree(folder, "example")
    env = {"PKG_CONFIG_PATH": str(prefix / "lib/pkgconfig")}
    call("make", "-j2", "-C", "example", *words, env=env)


def compile_against(prefix, *words):
    """Without the build's precompiled headers, which would hide a missing include."""
    flags = call("pkg-config", "--cflags", "--libs", prefix / "lib/pkgconfig/synclab.pc").split()
    call(os.environ.get("CXX", "g++"), *words, *flags)


def assert_fits(printed):
    features = np.sin(np.outer(np.arange(240), np.arange(1, 17)))
    weights = np.zeros(16)
    for _ in range(20):
        weights -= 0.5 * features.T @ features @ (weights - np.arange(16)) / 240
    assert np.array(printed.split(), dtype=float) == pytest.approx(weights, abs=1e-4)


def test_an_installed_study_finds_its_networks(prefix):
    study = prefix / "share/synclab/studies/mixed-devices.ini"
    assert str(prefix) in call(prefix / "bin/synclab", "sweep", study, "--dry-run")


@pytest.mark.parametrize("library", ["synclab", "synclab-shared"])
def test_the_examples_run_outside_the_tree(prefix, library):
    build(prefix, prefix / "share/synclab/docs/examples", f"LIBRARY={library}")
    assert ("libsynclab.so" in call("ldd", "example/all_reduce")) == (library != "synclab")
    for sync in ("ps", "ring", "tree"):
        assert call(MPIRUN, "-np", 3, "example/all_reduce", sync) == "6\n"
        assert sync in call(prefix / "bin/synclab", "show", "run.h5")
    assert_fits(call(MPIRUN, "-np", 3, "example/own_model", "ps"))
    ranks = "mkdir store; for rank in 0 1 2; do example/file_store store $rank 3 & done; wait"
    assert sorted(call("sh", "-c", ranks).splitlines()) == ["rank 0: 2", "rank 1: 1", "rank 2: 2"]


def test_the_manuals_first_program_runs(prefix):
    Path("first.cpp").write_text((ROOT / "docs/library.md").read_text().split("```")[1][3:])
    compile_against(prefix, "first.cpp", "-o", "first")
    call(MPIRUN, "-np", 3, "./first")
    assert "all-reduce  ps" in call(prefix / "bin/synclab", "show", "run.h5")


def test_the_model_of_the_first_release_trains_unchanged(prefix):
    build(prefix, RELEASED / "own-model")
    for options in (["ring"], ["tree"], ["ps"], ["ps", "--placement", "dedicated"]):
        assert_fits(call(MPIRUN, "-np", 3, "example/own-model", "--sync", *options))


def test_the_backends_of_the_first_release_run_unchanged(prefix):
    compile_against(prefix, *RELEASED.glob("*.cpp"), "-o", "own")
    call(MPIRUN, "-np", 3, "./own", "bench", "--sync", "star", "--sizes", "4K", "-n", 2)
    exchange = ["exchange", "--exchange", "two_hop", "--ranks-per-node", 2, "--tokens", 8, "-n", 2]
    call(MPIRUN, "-np", 4, "./own", *exchange)


def test_a_header_for_own_algorithms_stands_alone(prefix):
    headers = ["collectives/per_rank.h", "runtime/own_backend.h"]
    compile_against(
        prefix, "-fsyntax-only", "-x", "c++", *(prefix / "include/synclab" / h for h in headers)
    )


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
    printed = call(ROOT / "tests" / "support/programs/two-hosts", *check, "--sizes", "4K,4M")
    assert "on 4 ranks of 2 hosts" in printed
    assert {"ps", "ring", "mpi", "low-latency", "tiny-moe", "Passed;"} <= set(printed.split())
