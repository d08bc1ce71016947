"""The folders that `detcli train` writes: their files, their plots and their comparison."""
