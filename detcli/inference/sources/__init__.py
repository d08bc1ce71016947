"""Where images come from: files, videos, streams, and a program's own arrays."""
