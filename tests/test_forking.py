"""`support.forking` falls back in silence, and the suite then takes far longer."""

import cv2  # noqa: F401 (It changes LD_LIBRARY_PATH.)
import pytest
from support.loading import run_python

IS_A_FORK = "import gc; print(gc.get_freeze_count() > 0)"


@pytest.mark.standin
def test_scripts_are_forked_whatever_the_suite_has_imported():
    assert run_python(IS_A_FORK) == "True\n"


def test_a_test_can_ask_for_a_real_start(fresh_interpreters):
    assert run_python(IS_A_FORK) == "False\n"
