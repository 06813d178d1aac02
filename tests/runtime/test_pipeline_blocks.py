"""What happens inside a Pipeline's block that the pipeline does not record."""

import asyncio
import contextvars

import numpy as np
import pytest

import icffi

REFUSED = r"inside the Pipeline's block"


def test_a_task_that_outlives_the_block_runs_its_calls(builtin):
    x, y, z = np.ones(4, "float32"), np.zeros(4, "float32"), icffi.zeros(4)

    async def later():
        builtin.saxpy_f32(x, z, 5.0)
        with icffi.Stream() as stream:
            stream.record().wait()
            return icffi.ops.add(z, z.copy().fill(1)).numpy()

    async def main():
        with icffi.Pipeline() as pipe, icffi.Stream():
            builtin.saxpy_f32(x, y, 1.0)
            task = asyncio.create_task(later())
        return pipe, await task

    pipe, result = asyncio.run(main())
    pipe.run()
    assert (y[0], z.numpy()[0], result[0]) == (1, 5, 6)


def test_a_context_that_outlives_an_inner_block_records_in_the_outer_one(builtin):
    y = icffi.zeros(4)
    with icffi.Pipeline() as outer:
        with icffi.Pipeline():
            context = contextvars.copy_context()
        context.run(y.fill, 3)
    assert not y.numpy().any()
    outer.run()
    assert (y.numpy() == 3).all()


OPERATIONS = {
    "write": lambda torch, x, y: x.add_(1),
    "view's write": lambda torch, x, y: y[1:].zero_(),
    "out=": lambda torch, x, y: torch.ones(4, out=y),
    "read": lambda torch, x, y: y + 1,
    "item": lambda torch, x, y: y[0].item(),
    "list": lambda torch, x, y: torch.cat([y, y]),
    "copy": lambda torch, x, y: y.view(2, 2).t().contiguous(),
}


@pytest.mark.parametrize("inference", [False, True])
@pytest.mark.parametrize("operation", OPERATIONS)
def test_a_torch_operation_on_a_recorded_array_is_refused(builtin, torch, target, operation, inference):
    with torch.inference_mode(inference):
        x, y = torch.ones(4, device=target), torch.full((4,), 7.0, device=target)
        with pytest.raises(icffi.StateError, match=REFUSED), icffi.Pipeline():  # noqa: PT012
            builtin.scale_f32(x, icffi.from_dlpack(y) if operation == "read" else y, 2.0)
            OPERATIONS[operation](torch, x, y)
        assert ((x + 0).tolist(), y.tolist()) == ([1] * 4, [7] * 4)


@pytest.mark.parametrize("made", ["result", "written", "random", "accumulator"])
def test_a_call_on_what_torch_computed_in_the_block_is_refused(builtin, torch, target, made):
    x = torch.ones(4, device=target)
    make = {"result": x.sin, "written": x.neg_, "random": lambda: torch.rand_like(x)}.get(made)
    arrays = (lambda: (make(), icffi.zeros(4))) if make else lambda: (x, torch.zeros_like(x))
    with pytest.raises(icffi.StateError, match=REFUSED), icffi.Pipeline():
        builtin.saxpy_f32(*arrays(), 2.0)


def test_views_new_tensors_and_unrelated_operations_are_allowed(builtin, torch, target):
    x = torch.ones(2, 2, device=target)
    with icffi.Pipeline() as pipe:
        doubled = torch.zeros_like(x)
        builtin.scale_f32(x, doubled, 2.0)
        assert (torch.ones(3) + 1).sum().item() == 6
        builtin.saxpy_f32(torch.ones(2, device=target), doubled.reshape(-1)[2:].contiguous().detach(), 1.0)
        result = icffi.ops.add(doubled, x.t())
    for value in (1, 5):
        x.fill_(value)
        pipe.run()
        assert result.tolist() == [[3 * value] * 2, [3 * value + 1] * 2]


def test_a_numpy_write_to_a_recorded_array_is_refused(builtin):
    x, outs = np.ones(4, "float32"), np.zeros((2, 4), "float32")
    with pytest.raises(icffi.StateError, match=REFUSED), icffi.Pipeline() as pipe:  # noqa: PT012
        for value, out in enumerate(outs):
            x[:] = value
            builtin.scale_f32(x, out, 2.0)
    with pytest.raises(icffi.StateError):
        pipe.run()


@pytest.mark.parametrize("reader", ["to_device", "HostIn"])
def test_reading_a_recorded_output_at_once_is_refused(lib, reader):
    x, out = np.ones(4, "float32"), np.zeros(4, "float32")
    read = icffi.to_device if reader == "to_device" else lib.first_of
    with icffi.Pipeline():
        lib.copy_after(x, out, 0)
        read(x)
        with pytest.raises(icffi.StateError, match="only when the pipeline runs"):
            read(out[1:])


def test_writing_what_a_host_in_has_read_is_refused(lib):
    values = np.ones(4, "float32")
    with icffi.Pipeline():
        lib.first_of(values)
        with pytest.raises(icffi.StateError, match="as a HostIn"):
            lib.copy_after(icffi.zeros(4), values, 0)


@pytest.mark.gpu
@pytest.mark.parametrize("is_last", [False, True])
def test_cupys_work_is_refused_and_does_not_run(slow, cupy, is_last):
    x, y = cupy.ones(4, "float32"), cupy.zeros(4, "float32")
    with pytest.raises(icffi.StateError, match="CuPy queued work"), icffi.Pipeline():  # noqa: PT012
        slow.copy_after(x, y, 0)
        x += 1
        if not is_last:
            slow.copy_after(x, y, 0)
    with icffi.Pipeline() as pipe:
        slow.copy_after(x[:2], y[2:], 0)
        doubled = icffi.ops.add(y, y)
    pipe.run()
    assert (cupy.cuda.get_current_stream().ptr, doubled.tolist()) == (0, [0, 0, 2, 2])
