"""The queue through which finalisers on any thread reach the reader's thread."""

import os
import sys
import weakref

from gpuload._channel.mailbox import Mailbox


def test_nothing_can_post_once_the_descriptor_is_being_closed():
    """Other threads run during `os.close`, and a late post could write to someone else's file."""
    mailbox = Mailbox()
    reference, reached = weakref.ref(mailbox), []

    def watch(frame, event, function):
        if event == "c_call" and function is os.close:
            reached.append(reference() is not None)

    sys.setprofile(watch)
    try:
        del mailbox
    finally:
        sys.setprofile(None)
    assert reached == [False]
