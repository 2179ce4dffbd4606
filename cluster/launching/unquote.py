"""Run the command whose words `for_any_shell` has encoded."""

import os
import sys
from urllib.parse import unquote_to_bytes

if __name__ == "__main__":
    words = [unquote_to_bytes(word).strip(b"\0") for word in sys.argv[1:]]
    os.execvp(words[0], words)
