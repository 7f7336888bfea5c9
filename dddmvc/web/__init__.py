"""The web page: record or upload, convert, compare and download."""
