import pytest


@pytest.mark.parametrize(
    ("error", "status", "cause"),
    [
        (RuntimeError("param_groups' capturable is False."), "", "capturable=True"),
        (None, "CUDA_ERROR_STREAM_CAPTURE_UNJOINED", "second stream"),
        (None, "CUDA_ERROR_STREAM_CAPTURE_INVALIDATED", "waits for the GPU"),
    ],
)
def test_what_the_error_says_outranks_a_counted_wait(compiler, error, status, cause):
    pytest.importorskip("cupy")
    from policybench.gpu.capture.call_log import CallLog
    from policybench.gpu.capture.caller import _failure_reason

    assert cause in _failure_reason(error, status, CallLog(waits=1))
