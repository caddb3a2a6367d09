"""Apps, and serving them."""

from agentstream.app._app import App
from agentstream.app._serve import Server, serve

__all__ = [
    "App",
    "Server",
    "serve",
]
