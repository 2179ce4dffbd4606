"""Files to pictures: decoding, cutting and stretching."""
