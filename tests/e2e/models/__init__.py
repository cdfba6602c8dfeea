"""Selling inference: the official SDKs, a real llama.cpp server, and a mock for what that cannot show."""

import pytest

pytest.register_assert_rewrite("models.stall")
