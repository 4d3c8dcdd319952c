"""The loader process and its decode workers."""
