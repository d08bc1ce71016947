"""The process itself: signals, progress, threads and the allocator."""
