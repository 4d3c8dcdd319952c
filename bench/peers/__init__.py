"""One module per peer. Each has `stream(setup)`, an endless generator of batches.

Every peer gets its best case: frame counts and file names known in advance, uint8 until the
last step, a reused float buffer, one decoder thread per worker, and no antialiasing.
"""
