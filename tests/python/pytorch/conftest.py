import pytest

torch = pytest.importorskip("torch")


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.manual_seed(0)
    torch.compiler.reset()
    with torch._dynamo.config.patch(
        allow_rnn=True, capture_dynamic_output_shape_ops=True, capture_scalar_outputs=True
    ):
        yield
