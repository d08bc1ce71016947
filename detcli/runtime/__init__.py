"""The process itself: signals, logs, progress, threads and the allocator."""
