"""Both ways of reading torch's flags give the same answers."""

import pytest

SCRIPT = """
    import torch, icffi
    from icffi.runtime import torch_state
    if {hidden}:
        torch_state._SYMBOLS += ("not_in_this_torch",)
    print(type(torch_state.state_for(torch.zeros(1))).__name__)
    kernel, x, y = icffi.builtin.saxpy_f32, torch.ones(2), torch.zeros(2)
    with torch.inference_mode():
        inference, revived = torch.zeros(2), torch.zeros(2)
    revived.data = torch.zeros(2)  # No longer an inference tensor, yet it has no version to bump.
    learned = torch.nn.Parameter(torch.ones(2))
    for arguments in [
        (x, y), (learned, y), (x, inference), (x._neg_view(), y), (x.cfloat().conj(), y), (x, learned),
        (x, revived),
    ]:
        try:
            kernel(*arguments, 1)
            print("ran")
        except Exception as error:
            print(next(word for word in ("negated", "conjugated", "grad", "nference") if word in str(error)))
    print(x._version, y._version, y[0].item())
"""


@pytest.mark.parametrize(("hidden", "way"), [(False, "DirectTorchState"), (True, "TorchState")])
def test_flags_and_versions(on_cpu, torch, run_python, hidden, way):
    expected = f"{way} ran grad ran negated conjugated grad nference 0 1 1.0"
    assert run_python(SCRIPT.format(hidden=hidden)).stdout.split() == expected.split()
