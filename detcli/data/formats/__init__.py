"""One file per format. A reader only parses; `detcli.data.repair` mends what it hands over."""
