import pytest

import icffi


def test_a_device_describes_itself(target):
    device = icffi.Device()
    assert (device.index, device.target) == (0, target)
    assert device.name in repr(device)
    assert device.sm_count >= 1
    assert 0 < device.free_memory <= device.memory
    assert device == icffi.devices(target)[0] == icffi.current_stream().device
    assert len({device, icffi.Device(0)}) == 1
    assert len(icffi.devices(target)) == icffi.device_count(target)


@pytest.mark.gpu
def test_a_gpu_is_what_torch_says_it_is(torch):
    device, theirs = icffi.Device(0, target="cuda"), torch.cuda.get_device_properties(0)
    assert icffi.device_count() == torch.cuda.device_count()
    assert (device.name, device.capability) == (theirs.name, (theirs.major, theirs.minor))
    assert (device.sm_count, device.memory) == (theirs.multi_processor_count, theirs.total_memory)


def test_no_visible_gpu_is_a_count_of_zero_and_a_clear_error(run_python):
    script = """
        import icffi
        assert (icffi.device_count(), icffi.devices()) == (0, [])
        try:
            icffi.empty(1, target="cuda")
        except icffi.CudaError as error:
            print(error)
    """
    assert "there is no GPU" in run_python(script, CUDA_VISIBLE_DEVICES="").stdout


def test_a_with_block_chooses_the_device(target):
    with icffi.Device(target="cpu") as outer:
        with icffi.Device(target=target) as inner:
            assert icffi.empty(1).device == icffi.Stream().device == inner
        assert icffi.empty(1).device == outer
    assert icffi.empty(1).device == icffi.empty(1, device=inner).device == inner


def test_a_device_that_is_not_there_is_refused(target):
    for index in (icffi.device_count(target), -1):
        with pytest.raises(icffi.ArgumentValueError, match=str(index)):
            icffi.Device(index)
    with pytest.raises(icffi.ArgumentTypeError, match="cuda:0"):
        icffi.empty(1, device="cuda:0")
    with pytest.raises(icffi.ArgumentValueError, match="tpu"):
        icffi.Device(target="tpu")


@pytest.mark.gpu
def test_synchronize_waits_for_every_stream(slow):
    stream = icffi.Stream()
    slow.copy_after(icffi.zeros(1), icffi.empty(1), 50, stream=stream)
    icffi.synchronize()
    assert stream.query()
