use cas_core::Versioned;

#[derive(Versioned, Clone)]
struct User {
    id: u64,
    _version: u64,
}

fn main() {}
