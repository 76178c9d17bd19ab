"""Starting or joining Ray, and finding out what it has."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager

from rejoinder.actors.placement import Capacity
from rejoinder.errors import RejoinderError

_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # Under `uv run`, Ray would rebuild the environment in each worker.
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
}


@contextmanager
def connect(address: str | None) -> Iterator[bool]:
    """Start Ray on this machine, or join a cluster. Yields whether workers may be on other machines."""
    os.environ.update(_ENVIRONMENT)
    import ray
    from ray._private import ray_constants

    if ray.is_initialized():  # A Tune trial, or a program that manages Ray itself.
        yield address is not None or len(ray.nodes()) > 1
        return
    if address:
        try:
            ray.init(address, logging_level=logging.ERROR)
        except ConnectionError as error:
            raise RejoinderError(f"Cannot join a Ray cluster at {address}: {error}") from None
    else:
        # Ray takes the machine's outward address, even when told 127.0.0.1, unless clusters are switched off.
        os.environ[ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR], ray_constants.ENABLE_RAY_CLUSTER = "0", False
        ray.init("local", include_dashboard=False, logging_level=logging.ERROR)
    try:
        yield address is not None
    finally:
        ray.shutdown()


def ray_capacity(cluster: bool) -> Capacity:
    import ray

    up = [node for node in ray.nodes() if node["Alive"]]
    spare = []
    config = ray._private.state.state.get_cluster_config()
    for kind in config.node_group_configs if config else ():
        running = sum(kind.resources.items() <= node["Resources"].items() for node in up)
        most = kind.max_count if kind.max_count >= 0 else 1000
        spare += [dict(kind.resources)] * max(0, most - running)
    nodes = [node["Resources"] for node in up]
    if not cluster and any("GPU" in node for node in nodes) and not _cuda_devices():
        # Ray also counts Apple's and Intel's chips, and cards that this build of torch cannot use.
        nodes = [{name: amount for name, amount in node.items() if name != "GPU"} for node in nodes]
    return Capacity(nodes, spare, cluster)


def _cuda_devices() -> int:
    import torch

    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def local_capacity() -> Capacity:
    """This machine as Ray would count it, so that `--local` gives each worker the threads that Ray would."""
    from ray._private.utils import get_num_cpus

    return Capacity([{"CPU": get_num_cpus(), "GPU": min(1, _cuda_devices())}])
