"""One file per format. A reader only parses; `detcli.datasets.repair` mends what it hands over."""
