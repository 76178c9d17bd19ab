"""The token engine: tokens in and tokens out, by decoding and by scoring."""
