"""Interceptors for grpc.aio. They show each call to the runtime in the HTTP dialect that is its protobuf's JSON.

One reader then serves every binding. Only the receipts are copied back, so the agent's unknown fields survive.

Evidence files and the archive hold those JSON forms. A reply that JSON cannot hold, as with NaN, is neither signed nor
accepted. In 0.3 the Python SDK sends an inline file's base64 text as its bytes, so its digest differs from 1.0's.
"""

from ...base.errors import ConfigError

try:
    from .client import receipts_channel_factory
    from .server import ReceiptsServerInterceptor
except ModuleNotFoundError as missing:
    raise ConfigError(f'gRPC needs {missing.name}: pip install "a2a-receipts[grpc]"') from None

__all__ = ["ReceiptsServerInterceptor", "receipts_channel_factory"]
