"""A module for each lab. Students get these, so a check compares with a simulation or with a cause
that it planted, and never works out an answer the way that the student should."""
