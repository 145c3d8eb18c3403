"""Interceptors for grpc.aio. They show each call to the runtime in the HTTP dialect that is its protobuf's JSON.

One reader then serves every binding. Only the receipts are copied back, so the agent's unknown fields survive.
"""

from ...base.errors import ConfigError

try:
    from .client import receipts_channel_factory
    from .server import ReceiptsServerInterceptor
except ModuleNotFoundError as missing:
    raise ConfigError(f'gRPC needs {missing.name}; install the extra, as in pip install ".[grpc]"') from None

__all__ = ["ReceiptsServerInterceptor", "receipts_channel_factory"]
