"""What the commands leave behind: run folders, prediction files and pictures."""
