"""Who may write where. Every command that writes asks `claims` first."""
