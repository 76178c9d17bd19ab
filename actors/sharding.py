"""FSDP2, with which several learners each hold a share of a model's weights, gradients and optimizer state."""

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.tensor import DTensor, init_device_mesh

from rejoinder.policies.engine.kernels import resolve_precision
from rejoinder.policies.engine.memory import repeated_layers


def shard(model: nn.Module, device: torch.device, precision: str) -> None:
    """Cut a Hugging Face model among the learners. Each block is gathered only while it computes."""
    from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

    dtype = torch.bfloat16 if resolve_precision(precision, device) == "bf16" else None
    policy = MixedPrecisionPolicy(dtype, torch.float32, cast_forward_inputs=False)
    mesh = init_device_mesh(device.type, (dist.get_world_size(),))
    for module in [*repeated_layers(model), model]:
        unit = fully_shard(module, mesh=mesh, mp_policy=policy)
        unit.set_gradient_divide_factor(1.0)  # Each loss is already divided by the whole batch's count.
        unit.set_force_sum_reduction_for_comms(True)


def is_sharded(model: nn.Module) -> bool:
    return any(isinstance(each, DTensor) for each in model.parameters())


def own_share(tensor: Tensor) -> Tensor:
    return tensor.to_local() if isinstance(tensor, DTensor) else tensor


def everywhere(tensor: Tensor) -> Tensor:
    """Return the whole tensor. Every learner must ask for a sharded one."""
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


def gathered(tensor: Tensor) -> Tensor:
    """Return a whole tensor. Of a sharded one, every learner but the first gets an empty tensor."""
    whole = everywhere(tensor)
    return whole if whole is tensor or dist.get_rank() == 0 else whole.new_empty(0)


def fill(tensor: Tensor, source: Tensor) -> Tensor:
    """Copy into a tensor from the whole of its values, or from this learner's share of them."""
    own = own_share(tensor)
    if isinstance(tensor, DTensor) and source.shape != own.shape:
        start = dist.get_rank() * -(-len(source) // dist.get_world_size())
        source = source[start : start + len(own)]
    own.copy_(source)
    return tensor
