"""Keeps state, memory and durable calls."""

from agentstream.store._open import store_at
from agentstream.store._records import (
    AddCall,
    AppendHistory,
    AppendItems,
    CallKey,
    CallRecord,
    CallState,
    Change,
    ClearHistory,
    DeleteSession,
    EndStream,
    FinishCall,
    Items,
    SaveResult,
    SaveState,
    SaveStep,
    SetReader,
    StartCall,
    StoredError,
    StreamPage,
)
from agentstream.store._store import Store

__all__ = [
    "AddCall",
    "AppendHistory",
    "AppendItems",
    "CallKey",
    "CallRecord",
    "CallState",
    "Change",
    "ClearHistory",
    "DeleteSession",
    "EndStream",
    "FinishCall",
    "Items",
    "SaveResult",
    "SaveState",
    "SaveStep",
    "SetReader",
    "StartCall",
    "Store",
    "StoredError",
    "StreamPage",
    "store_at",
]
