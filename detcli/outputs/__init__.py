"""Who may write where. Every command that writes asks `overwrite_guard` first."""
