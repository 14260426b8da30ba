"""The one place where Ray is started. Try any change to it inside a loopback-only network namespace first.

A plain `ray.init()` listens on every interface and asks cloud metadata addresses which cloud it is on, even with
usage statistics off.
"""

import logging
import os
import secrets
import socket
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest.mock import patch

import torch

from f2f.core import hardware
from f2f.core.errors import F2FError

_QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
}
_EMBEDDED = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # binds to loopback, on every system
    "RAY_AUTH_MODE": "token",  # or any user of the machine could run code through the loopback ports
    "RAY_AUTH_TOKEN": secrets.token_hex(),  # one for the process, as Ray caches it
    "RAY_ROTATION_MAX_BYTES": str(8 << 20),
    "RAY_ROTATION_BACKUP_COUNT": "1",
    "RAY_worker_niceness": "0",
    "RAY_enable_worker_prestart": "0",
}
_OBJECT_STORE_BYTES = 80 << 20
"""About Ray's least. Features travel through the store on disk, never through Ray."""
_CONNECT_SECONDS = 5


def ray_is_running() -> bool:
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()


@contextmanager
def ray_session(address: str | None = None) -> Iterator[None]:
    """Use the Ray that the program has started, or the cluster at `address`, or a private one until the block ends."""
    with patch.dict(os.environ, _QUIET | ({} if address else _EMBEDDED)), ExitStack() as stack:
        import ray

        if not ray.is_initialized():
            # Ray reads this switch on import, which the program may have done before f2f was called.
            stack.enter_context(patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", address is not None))
            # Under /tmp, because Ray's socket paths must fit in about 100 bytes.
            folder = stack.enter_context(tempfile.TemporaryDirectory(None, "f2f-", "/tmp", ignore_cleanup_errors=True))
            stack.callback(ray.shutdown)
            if address:
                _connect(address)
            else:
                _start(Path(folder))
        yield


def _start(folder: Path) -> None:
    import ray

    home = str(Path.home())
    (folder / "ray_bootstrap_config.yaml").write_text("{}")  # in HOME, this file is what stops the cloud lookup
    with patch.dict(os.environ, HOME=str(folder)):
        ray.init(
            address="local",
            include_dashboard=False,
            num_cpus=hardware.cores(),
            num_gpus=torch.cuda.device_count(),
            object_store_memory=_OBJECT_STORE_BYTES,
            runtime_env={"env_vars": {"HOME": home}},
            logging_level=logging.ERROR,
            log_to_driver=False,
            _temp_dir=str(folder),
            _plasma_directory=str(folder),  # a container's shared memory is smaller than Ray's least
        )


def _connect(address: str) -> None:
    import ray

    host, _, port = address.rpartition(":")
    try:
        if address != "auto":  # Ray itself would keep trying for minutes
            socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS).close()
        ray.init(address=address, logging_level=logging.ERROR, log_to_driver=False)
    except (OSError, ValueError, ray.exceptions.RayError) as error:
        raise F2FError(
            f"Cannot join a Ray cluster at {address}: {error}. "
            "Pass the head node's HOST:PORT, as `ray start` printed it."
        ) from error
