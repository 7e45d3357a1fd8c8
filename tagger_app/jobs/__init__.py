"""Long-running work (scan, ingest, predict, train, export) with progress, pause and cancellation."""
