use cas_core::Versioned;

#[derive(Versioned, Clone)]
#[versioned(prefix = "a", prefix = "b")]
struct User {
    id: u64,
}

fn main() {}
