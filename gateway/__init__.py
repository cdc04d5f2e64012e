"""The WebSocket role: sessions as cursors on lanes."""
