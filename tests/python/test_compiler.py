"""Loading, saving, compiling, binding, checking and tuning."""

import signal

import numpy as np
import pytest

import kiln
from harness import assert_close, floats, program_of

X, W = floats(16, 32), floats(64, 32, seed=1)

MLIR = """
func.func @f(%x: tensor<2xf32>) -> tensor<2xf32> {
  %y = arith.addf %x, %x : tensor<2xf32>
  return %y : tensor<2xf32>
}
"""


@pytest.fixture(scope="module")
def linear():
    return program_of(kiln.linear, X, W)


def call(program, *inputs, **options):
    return kiln.compile(program, **options).function(program.function_names()[0])(*inputs)[0]


def test_a_saved_program_has_its_constants(tmp_path):
    program = program_of(lambda x: kiln.linear(x, kiln.constant(W)), X)
    program.save(tmp_path / "f.kiln")
    for read in (kiln.load(tmp_path / "f.kiln"), kiln.parse(program.text())):
        assert read.text() == program.text()
        assert_close(call(read, X), X @ W.T)


def test_mlir(tmp_path):
    (tmp_path / "f.mlir").write_text(MLIR)
    assert_close(call(kiln.load(str(tmp_path / "f.mlir")), np.float32([1, 2])), [2, 4])
    other = kiln.parse(MLIR.replace("@f", "@g"))
    assert kiln.Program.join([kiln.parse(MLIR), other]).function_names() == ["f", "g"]


def test_onnx(tmp_path):
    onnx = pytest.importorskip("onnx")
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 18]>
        f (float[n, 32] x, float[32, 64] w) => (float[n, 64] y) { y = MatMul(x, w) }""")
    onnx.save(model, tmp_path / "f.onnx")
    assert_close(call(kiln.parse(model.SerializeToString()), X, W.T), X @ W.T)
    module = kiln.compile(kiln.load(tmp_path / "f.onnx", fixed={"w": W.T}, sizes={"n": 16}))
    f = module.function(module.function_names()[0])
    assert [[axis.size for axis in p.shape] for p in f.signature.inputs] == [[16, 32]]
    assert_close(f(X)[0], X @ W.T)


def test_what_cannot_be_read_or_compiled(tmp_path, linear):
    for mistake, kind, message in [
        (lambda: kiln.load(tmp_path / "none"), "resource", "none"),
        (lambda: kiln.parse("func @f(", "mine.kiln"), "program", "^mine.kiln:1:"),
        (lambda: kiln.parse(b'func @f(%"\xff" "\xff"'), "program", r"\\xff"),
        (lambda: kiln.Module.from_bytes(b"junk"), "program", "module"),
        (lambda: kiln.compile(linear, "abacus"), "argument", "abacus"),
        (lambda: kiln.compile(linear, "interp").function("g"), "argument", "'g'"),
        (lambda: kiln.check(linear, [X]), "argument", "expected 2 inputs"),
    ]:
        with pytest.raises(kiln.Error, match=message) as caught:
            mistake()
        assert caught.value.kind == kind
    with pytest.raises(TypeError):
        kiln.compile(linear, weights="x1")


def test_modules_are_saved_and_bound(tmp_path, linear):
    module = kiln.compile(linear, weights=["x1"], cache=tmp_path / "cache")
    assert any((tmp_path / "cache").iterdir())
    module.save(tmp_path / "a.kmod")
    kiln.compile_to_file(linear, tmp_path / "b.kmod", weights=["x1"])
    loaded = [kiln.Module.load(tmp_path / name) for name in ("a.kmod", "b.kmod")]
    for each in [module, *loaded, kiln.Module.from_bytes(module.to_bytes())]:
        assert each.target.startswith("cpu")
        weight = np.asfortranarray(W)
        f = each.bind({"x1": weight}, kiln.Context(1)).function("f")
        weight.fill(0)
        assert_close(f(X)[0], X @ W.T)
    with pytest.raises(kiln.Error, match="x9"):
        module.bind({"x1": W, "x9": W})


def test_a_simulated_gpu(linear):
    assert_close(call(linear, X, W, target="sim:sm_90"), X @ W.T)
    assert all(device.memory_bytes > 0 for device in kiln.devices())


def test_a_profile_lists_the_kernels(linear):
    kernels = kiln.compile(linear).function("f").profile(X, W)
    assert all(k.name and k.description and k.workers >= 1 for k in kernels)
    assert sum(k.flops for k in kernels) >= 2 * 16 * 32 * 64


def test_a_schedule_comes_back_from_its_file(tmp_path, linear):
    kiln.schedule_of(linear).save(tmp_path / "f.schedule")
    schedule = kiln.Schedule.load(tmp_path / "f.schedule")
    assert kiln.Schedule.parse(schedule.text()).text() == schedule.text() != kiln.Schedule().text()
    assert_close(call(linear, X, W, schedule=schedule), X @ W.T)


def test_check():
    program = program_of(kiln.softmax, X[:2])
    for report in (kiln.check(program), kiln.check(program, [X[:2]])):
        assert (report.passed, report.reproducer) == (True, None)
        assert str(report) == report.text != ""


def test_tune_ends_when_it_is_told_to(linear):
    tuning = kiln.tune(linear, [X, W], 1000, progress=lambda state: state.candidates < 2)
    assert tuning.candidates == 2
    assert_close(call(linear, X, W, schedule=tuning.schedule), X @ W.T)


def test_a_signal_interrupts_tune(linear):
    events = []

    def on_alarm(*_):
        if "alarm" in events and events[-1] != "alarm":  # so that one was handled in mid-search
            signal.setitimer(signal.ITIMER_REAL, 0)
            raise KeyboardInterrupt
        events.append("alarm")

    before = signal.signal(signal.SIGALRM, on_alarm)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)
        with pytest.raises(KeyboardInterrupt):
            kiln.tune(linear, [X, W], progress=events.append)  # which runs no handler itself
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
