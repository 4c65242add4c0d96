//! Real servers and faulty networks for the tests and benchmarks.
