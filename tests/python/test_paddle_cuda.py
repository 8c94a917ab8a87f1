"""Paddle's CPU build has no CUDA tensors, so stand-ins show what the adapter makes of one."""

from types import SimpleNamespace

import paddle

from halfulp import _native
from halfulp._adapters.paddle import _describe


def test_a_cuda_tensor_comes_with_its_devices_current_stream(monkeypatch):
    streams = {"gpu:3": SimpleNamespace(stream_base=SimpleNamespace(cuda_stream=0xABC0))}
    monkeypatch.setattr(paddle.device, "current_stream", streams.get)
    place = SimpleNamespace(is_cpu_place=lambda: False, gpu_device_id=lambda: 3)
    tensor = SimpleNamespace(
        data_ptr=lambda: 256, dtype=paddle.bfloat16, shape=[2], strides=[1], place=place
    )
    assert _describe(tensor) == (256, _native.DTYPES.index("bfloat16"), [2], [1], 3, 0xABC0)
