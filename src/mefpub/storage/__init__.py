"""One open target: its filesystem, its layout, its uploads and its lease."""
