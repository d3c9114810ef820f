"""From files and variables to checked recipes, without connecting to anything."""
