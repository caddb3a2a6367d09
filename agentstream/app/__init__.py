"""Apps, and serving them."""

from agentstream.app._app import App
from agentstream.app._serve import Server, serve, url_of

__all__ = [
    "App",
    "Server",
    "serve",
    "url_of",
]
