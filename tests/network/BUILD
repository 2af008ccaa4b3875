load("//tests:backends.bzl", "backend_test")

backend_test(
    name = "delivery_test",
    quick_machines = 0,
)
