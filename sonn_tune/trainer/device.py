"""Device selection and tensor operations that depend on the device."""

import numpy as np
import torch

from sonn_tune.errors import InputError

# Freeing a block of this size raises glibc's mmap threshold, so that freed memory is reused.
# Otherwise temporaries return to the OS, and page faults take a third of the run time.
np.empty(30 << 20, dtype=np.uint8)


def resolve_device(name: str) -> torch.device:
    """Return the torch device `name`. Raise InputError if it is an unavailable GPU."""
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise InputError(
            f"train.device is {name}, but torch {torch.__version__} sees "
            f"{torch.cuda.device_count()} GPUs. Set train.device=cpu, "
            "or install a CUDA build of torch on a machine that has that GPU."
        )
    return device


def to_array(tensor: torch.Tensor) -> np.ndarray:
    """Copy `tensor` to a NumPy array, converting floating-point values to float64."""
    return (tensor.double() if tensor.is_floating_point() else tensor).cpu().numpy()


def multiply_transposed(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    """Return `left @ right.T`, for matrices with many more columns than rows."""
    if left.is_cuda:
        return left @ right.T
    # NumPy detects identical operands and halves the work with SYRK. Torch has no equivalent.
    return torch.from_numpy(left.numpy() @ right.numpy().T)
