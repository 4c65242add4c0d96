use cas_core::Versioned;

#[derive(Versioned, Clone)]
#[versioned(bincode)]
struct User {
    id: u64,
}

fn main() {}
