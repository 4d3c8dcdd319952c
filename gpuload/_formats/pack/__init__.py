"""The containers of the pack format; docs/packs.md specifies them."""
