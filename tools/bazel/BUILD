# Bazel rules and macros. They are loaded by label, so there is nothing to build here.
