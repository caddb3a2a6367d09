"""A weather assistant with a tool, guardrails, memory and a chat page."""
