"""The GIL, contexts, OpenMP and forks."""

import ctypes
import multiprocessing
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import kiln
from harness import assert_close, floats, function_of, program_of

X = floats(1024, 1024)


@pytest.fixture(scope="module")
def tanh():
    return function_of(kiln.tanh, X)


@pytest.fixture(scope="module")
def openmp():
    try:
        return ctypes.CDLL("libgomp.so.1")._name
    except OSError:
        pytest.skip("this machine has no libgomp")


def releases_gil(action):
    """Python does not switch threads by itself here, so the other runs only if `action` lets it."""
    gate, ran = threading.Lock(), []
    gate.acquire()
    other = threading.Thread(target=lambda: ran.append(gate.acquire()))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        other.start()
        gate.release()
        return any([action(), ran][1] for _ in range(1000))
    finally:
        sys.setswitchinterval(interval)
        other.join()


def test_slow_things_release_the_gil(tanh):
    small = floats(64, 64)
    program = program_of(kiln.matmul, small, small)
    unbound = kiln.compile(program_of(kiln.matmul, X, X), weights=["x1"])
    assert not releases_gil(program.function_names)
    assert releases_gil(lambda: tanh(X))
    assert releases_gil(lambda: unbound.bind({"x1": X}))
    assert releases_gil(lambda: kiln.compile(program))
    assert releases_gil(lambda: kiln.check(program, [small, small]))
    assert releases_gil(lambda: kiln.tune(program, [small, small], seconds=0))


def test_threads_build_compile_and_call_at_once(tanh):
    def work(k):
        return function_of(lambda x: x + k, X)(tanh(X)[0])[0]

    with ThreadPoolExecutor(4) as pool:
        for k, result in enumerate(pool.map(work, range(8))):
            assert_close(result, np.tanh(X) + k)


def test_a_context_has_its_own_threads(tanh):
    context = kiln.Context(3)
    assert context.threads == 3
    assert tanh.profile(X, context=context)[0].workers == 3
    context.synchronize()
    context.release_memory()
    assert_close(tanh(X, context=context)[0], np.tanh(X))
    with pytest.raises(kiln.Error, match="threads"):
        kiln.Context(0)


def test_a_context_borrows_openmps_threads(tanh, openmp):
    context = kiln.Context(3, openmp=openmp)
    assert tanh.profile(X, context=context)[0].workers == 3
    assert_close(tanh(X, context=context)[0], np.tanh(X))
    with pytest.raises(kiln.Error, match="not loaded"):
        kiln.Context(openmp="libnothing.so")
    with pytest.raises(kiln.Error, match="no OpenMP"):
        kiln.Context(openmp="libc.so.6")


@pytest.mark.parametrize("work", ["f(1)", "kiln.compile(program)"])
def test_python_exits_though_a_daemon_thread_is_at_work(work):
    script = f"""if True:
        import kiln, threading
        b = kiln.Builder("f")
        b.output(kiln.iota(1000) + b.index_input("n"))
        program, started = b.finish(), threading.Event()
        f = kiln.compile(program).function("f")
        def keep_working():
            while {work}:
                started.set()
        threading.Thread(target=keep_working, daemon=True).start()
        started.wait()
    """
    assert subprocess.run([sys.executable, "-c", script], timeout=60).returncode == 0


def succeeds_in_child(work):
    child = multiprocessing.get_context("fork").Process(target=work)
    child.start()
    child.join(60)
    child.kill()
    return child.exitcode == 0


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_calls_and_compiles(tanh, openmp):
    contexts = [None, kiln.Context(2), kiln.Context(2, openmp)]

    def work():
        for context in [*contexts, kiln.Context(2, openmp)]:
            assert_close(tanh(X, context=context)[0], np.tanh(X))
        assert_close(function_of(lambda x: x + 1, X)(X)[0], X + 1)

    work()
    assert succeeds_in_child(work)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_compiles_though_its_parent_was_compiling():
    x = floats(4)
    program, done = program_of(kiln.tanh, x), threading.Event()

    def work():
        assert_close(kiln.compile(program).function("f")(x)[0], np.tanh(x))

    def keep_working():
        while not done.is_set():
            work()

    with ThreadPoolExecutor(1) as pool:
        busy = pool.submit(keep_working)
        try:
            assert all(succeeds_in_child(work) for _ in range(40))
        finally:
            done.set()
        busy.result()
