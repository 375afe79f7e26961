"""Names and files to objects, and the public calls."""
