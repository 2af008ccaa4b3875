"""The functions of Transformer Engine's extension that its linear layers need, in PyTorch."""

import sys

import torch
import torch.distributed as dist
import torch.nn.functional as F

tex = None  # te_on_cpu sets it

_DTYPES = {
    "kFloat32": torch.float32,
    "kFloat16": torch.float16,
    "kBFloat16": torch.bfloat16,
    "kFloat8E4M3": torch.float8_e4m3fn,
    "kFloat8E5M2": torch.float8_e5m2,
}


def _dtype(theirs):
    return _DTYPES[tex.DType(int(theirs)).name]


def _float8():
    return sys.modules["transformer_engine.pytorch.tensor.float8_tensor"]


def _values(tensor, transposed=None):
    """In float32. On Hopper a GEMM reads an FP8 operand from one of its two copies alone."""
    if not isinstance(tensor, _float8().Float8TensorStorage):
        return tensor.float()
    if transposed or (transposed is None and tensor._data is None):
        assert not tensor._transpose_invalid
        data = tensor._transpose.movedim(0, -1)
    else:
        data = tensor._data
    return data.view(_dtype(tensor._fp8_dtype)).float() * tensor._scale_inv


def get_stream_priority_range():
    return 0, -1


def get_cublasLt_version():
    return 130000


def get_cudnn_version():
    return 91900


def device_supports_multicast():
    return False


def ubuf_built_with_mpi():
    return True


def fused_amax_and_scale_update_after_reduction(amaxes, histories, scales, _, dtype, margin):
    sizes = [len(scale) for scale in scales]
    for amax, history, scale in zip(amaxes.split(sizes), histories, scales, strict=True):
        scale.copy_(torch.where(amax > 0, torch.finfo(_dtype(dtype)).max / amax / 2**margin, scale))
        history[0] = 0


def fp8_transpose(data, dtype, *, out=None):
    return data.movedim(-1, 0).contiguous()


def create_empty_quantized_tensor(quantizer, shape, dtype, *placement):
    data = torch.zeros(shape, dtype=torch.uint8)
    parts = {
        "data": data if quantizer.rowwise_usage else None,
        "data_transpose": fp8_transpose(data, None) if quantizer.columnwise_usage else None,
        "fp8_scale_inv": torch.ones(1),
        "fp8_dtype": quantizer.dtype,
        "quantizer": quantizer,
    }
    if quantizer.internal:
        return _float8().Float8TensorStorage(fake_dtype=dtype, **parts)
    return _float8().Float8Tensor(shape=shape, dtype=dtype, **parts)


def quantize(tensor, quantizer, out=None, noop=None):
    if quantizer is None:
        return tensor
    kind, amax = _dtype(quantizer.dtype), tensor.abs().max().float()
    most = torch.finfo(kind).max
    if isinstance(quantizer, _float8().Float8Quantizer):
        scale = quantizer.scale
        quantizer.amax.copy_(quantizer.amax.maximum(amax))
    else:
        if quantizer.with_amax_reduction:
            dist.all_reduce(amax, dist.ReduceOp.MAX, quantizer.amax_reduction_group)
        scale = most / amax
    data = (tensor.float() * scale).clamp(-most, most).to(kind).view(torch.uint8)
    if out is None:
        out = create_empty_quantized_tensor(quantizer, tensor.shape, tensor.dtype)
    out._scale_inv.copy_(1 / scale)
    out._data = None if out._data is None else data
    out._transpose = None if out._transpose is None else fp8_transpose(data, None)
    return out


def dequantize(tensor, dtype):
    return _values(tensor).to(_dtype(dtype))


def bgrad_quantize(grad, quantizer):
    return grad.flatten(0, -2).sum(0), quantize(grad, quantizer)


def _derive(function, grad, *inputs):
    with torch.enable_grad():
        inputs = [each.detach().float().requires_grad_() for each in inputs]
        out = function(*inputs)
        results = torch.autograd.grad(out, inputs, grad.float().view_as(out))
    return [each.to(grad.dtype) for each in results]


def _norm(inputs, weight):
    return F.rms_norm(inputs, weight.shape, weight, 1e-5)


def rmsnorm_fwd(inputs, weight, epsilon, out, quantizer, dtype, margin, is_zero_centred):
    normed = _norm(inputs.float(), weight.float()).to(_dtype(dtype))
    return quantize(normed, quantizer), None, torch.zeros(1)


def rmsnorm_bwd(grad, inputs, sigma, weight, margin, is_zero_centred):
    return _derive(_norm, grad, inputs, weight)


def _gelu(inputs):
    return F.gelu(inputs, approximate="tanh")


def _swiglu(inputs):
    gate, value = inputs.chunk(2, -1)
    return F.silu(gate) * value


def gelu(inputs, quantizer):
    return quantize(_gelu(inputs), quantizer)


def swiglu(inputs, quantizer):
    return quantize(_swiglu(inputs), quantizer)


def dgelu(grad, inputs, quantizer):
    return quantize(_derive(_gelu, grad, inputs)[0], quantizer)


def dbias_dgelu(grad, inputs, quantizer):
    return bgrad_quantize(dgelu(grad, inputs, None), quantizer)


def dswiglu(grad, inputs, quantizer):
    return quantize(_derive(_swiglu, grad, inputs)[0], quantizer)


def generic_gemm(
    *arguments, comm_overlap=None, comm_type=None, extra_output=None, bulk_overlap=False, **scales
):
    a, transa, b, transb, out, quantizer, dtype, bias, _, gelu, gelu_in, grad, *rest = arguments
    assert comm_overlap is None and scales["alpha"] == 1
    left, right = _values(b, transb), _values(a, not transa).flatten(0, -2)
    product = (left.flatten(0, -2).t() if transb else left) @ (right.t() if transa else right)
    bias_grad = before_gelu = None
    if bias is not None and grad:
        bias_grad = left.flatten(0, -2).sum(0).to(_dtype(dtype))
    elif bias is not None:
        product += bias
    if gelu and grad:
        (product,) = _derive(_gelu, product, gelu_in.view_as(product))
    elif gelu:
        before_gelu, product = product.to(_dtype(dtype)), _gelu(product)
    if out is None:
        return quantize(product.to(_dtype(dtype)), quantizer), bias_grad, before_gelu, extra_output
    assert (out.shape, out.dtype) == (product.shape, _dtype(dtype)) and out.is_contiguous()
    accumulates = rest[2]
    out.copy_(out + product if accumulates else product)
    return out, bias_grad, before_gelu, extra_output
