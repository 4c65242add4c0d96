use cas_core::Versioned;

#[derive(Versioned, Clone)]
#[versioned(schema = 2)]
struct User {
    id: u64,
}

fn main() {}
