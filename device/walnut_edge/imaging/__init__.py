"""Drawing on pictures, and measuring their quality."""
