import pytest

from agentstream import Limits


@pytest.mark.parametrize(
    "field, value",
    [
        ("window_items", 0),
        ("window_items", True),
        ("max_calls", 1.5),
        ("max_depth", 201),
        ("heartbeat", 0),
        ("queue_timeout", -1),
        ("stall_timeout", float("nan")),
        ("reconnect_for", "60"),
    ],
)
def test_a_bad_limit_is_refused_by_name(field, value):
    with pytest.raises(ValueError, match=f"Limits.{field} must be"):
        Limits(**{field: value})
