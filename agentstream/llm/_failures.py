"""Says why a model call failed, and which setting to check.

A provider's own text can quote a key or a URL. So callers get our words, and the log gets that text without secrets.
"""

import logging
import os
import re
from typing import Final

from pydantic_ai import exceptions
from pydantic_ai.models import Model

from agentstream.errors import CommandError, ErrorCode
from agentstream.streams import sole_cause

log = logging.getLogger("agentstream")

_MOST_LOGGED: Final = 2000
_BASE_URLS: Final = {"openai": "OPENAI_BASE_URL", "anthropic": "ANTHROPIC_BASE_URL", "ollama": "OLLAMA_BASE_URL"}
_is_secret_setting: Final = re.compile("KEY|TOKEN|SECRET|PASSWORD", re.IGNORECASE).search
_URL_SECRETS: Final = re.compile(r"(?<=://)[^/\s]*(?=@)|(?<=[?&]key=)[^&\s]+")


def unavailable(model: Model, what: str) -> CommandError:
    return CommandError(f"the model {model.model_name} {what}", ErrorCode.UNAVAILABLE)


def unusable(name: str, error: Exception) -> CommandError:
    """For a name that gives no model. pydantic-ai's message names the missing key or package."""
    if isinstance(error, exceptions.UserError | ImportError):
        why = str(error)
    else:
        why = f"its provider raised {type(error).__name__}. Check the provider's settings, such as its base URL"
    if ":" not in name:
        why += ". A model's name starts with its provider, as in openai:NAME or anthropic:NAME"
    return CommandError(_without_secrets(f"the model {name!r} cannot be used: {why}", None), ErrorCode.UNAVAILABLE)


def failed(model: Model, raised: Exception) -> CommandError:
    error = sole_cause(raised)
    errors = error.exceptions if isinstance(error, ExceptionGroup) else [error]  # One for each model that was tried.
    failure = unavailable(model, _without_secrets(_explain(model, errors[-1]), model))
    details = [f"{type(each).__name__}: {'' if _is_denial(each) else each}" for each in errors]
    log.error("%s (%s)", failure.message, _without_secrets("; ".join(details), model)[:_MOST_LOGGED])
    return failure


def _is_denial(error: BaseException) -> bool:
    return isinstance(error, exceptions.ModelAuthenticationError) or getattr(error, "status_code", 0) in (401, 403)


def _explain(model: Model, error: BaseException) -> str:
    status = f" (HTTP {error.status_code})" if isinstance(error, exceptions.ModelHTTPError) else ""
    base_url = f"{_BASE_URLS[model.system]}, or " if model.system in _BASE_URLS else ""
    base_url += "the provider's base_url"
    if _is_denial(error):
        keys = "".join(f"{name}, or " for name in getattr(model.provider, "credential_env_vars", ())[:1])
        return f"refused the credentials{status}. Check {keys}the provider's api_key"
    if isinstance(error, exceptions.ModelNotFoundError) or getattr(error, "status_code", 0) == 404:
        return f"was not found{status}. Check its name, and {base_url}"
    match error:
        case exceptions.ModelContextWindowExceededError():
            return f"cannot take a conversation this long{status}. Send less of it, with memory(last=n)"
        case exceptions.ModelRateLimitError() | exceptions.ModelQuotaExceededError():
            return f"is past its rate limit or quota{status}"
        case exceptions.ModelTimeoutError() | exceptions.ModelRequestTimeout():
            return f"did not answer in time. Check {base_url}, or allow more with with_model(timeout=seconds)"
        case exceptions.ModelConnectionError():
            return f"cannot be reached, or the connection to it was lost. Check {base_url}"
        case exceptions.UserError():
            return f"cannot be used: {error}"
        case exceptions.UnexpectedModelBehavior() | UnicodeError():
            return f"sent a reply that cannot be read. Check {base_url}"
    return f"failed with {type(error).__name__}{status}. The server's log has the details"


def _without_secrets(text: str, model: Model | None) -> str:
    secrets = [value for name, value in os.environ.items() if _is_secret_setting(name)]
    for each in getattr(model, "models", [model]):
        client = getattr(getattr(each, "provider", None), "client", None)
        secrets += [getattr(client, "api_key", None) or "", getattr(client, "auth_token", None) or ""]
    for secret in secrets:
        if isinstance(secret, str) and len(secret.strip()) >= 8:  # Shorter ones are stand-ins, such as "none".
            text = text.replace(secret.strip(), "***")
    return _URL_SECRETS.sub("***", text)
