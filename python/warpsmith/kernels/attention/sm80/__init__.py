"""The attention kernel of cp.async and mma.sync: for decoding, paged caches and every target."""
