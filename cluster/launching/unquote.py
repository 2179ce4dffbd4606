"""Decode and run a command whose words `encode_for_any_shell` has percent-encoded."""

import os
import sys
from urllib.parse import unquote_to_bytes

if __name__ == "__main__":
    # An empty word is encoded as a null byte.
    words = [unquote_to_bytes(word).strip(b"\0") for word in sys.argv[1:]]
    os.execvp(words[0], words)
