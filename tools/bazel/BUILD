# Bazel rules and macros. They and their files are used by label, so there is nothing to build here.
