import pytest

import halfulp


@pytest.fixture(params=["direct", "enabled"])
def route(request):
    """Picks a `torch_support.Call`'s function: halfulp's own, or PyTorch's with halfulp enabled."""
    if request.param == "direct":
        yield lambda call: call.direct
    else:
        with halfulp.torch.enabled():
            yield lambda call: call.in_pytorch
