"""The server under churn. Its bounds are small, so that they are reached early in a run."""

from agentstream import App, Limits
from benchmarks.core.agents import Counter, Source, Visitor

app = App([Counter, Source, Visitor], limits=Limits(max_idle_sessions=500, resume_window=5))
