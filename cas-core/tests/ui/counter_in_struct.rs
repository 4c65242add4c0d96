use cas_core::Versioned;

#[derive(Versioned, Clone)]
#[versioned(counter = "version")]
struct User {
    id: u64,
    version: u64,
}

fn main() {}
