"""Models that break in fp16, and a comparison of converters on them."""
