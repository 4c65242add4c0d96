use cas_core::Versioned;

use std::time::Instant;

#[derive(Versioned, Clone)]
struct User {
    id: u64,
    seen: Instant,
}

fn main() {}
