import pytest

OWN_FAULTS = ("internal error", "a callback failed", "a task failed")


@pytest.fixture(autouse=True)
def no_fault_of_our_own(caplog):
    """The runtime logs its own faults and goes on, so a test would not notice them otherwise."""
    yield
    assert not [each for each in caplog.get_records("call") if any(text in each.getMessage() for text in OWN_FAULTS)]
