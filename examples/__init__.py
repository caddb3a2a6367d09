"""Example agents. The tests run each of them."""
