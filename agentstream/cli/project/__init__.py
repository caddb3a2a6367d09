"""Projects: from `new` to `deploy`."""
