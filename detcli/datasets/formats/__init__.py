"""One file per format. A reader only parses; `checks.repair` mends what it hands over."""
