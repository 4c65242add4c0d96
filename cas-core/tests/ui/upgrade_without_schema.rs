use cas_core::Versioned;

#[derive(Versioned, Clone)]
#[versioned(upgrade = convert)]
struct User {
    id: u64,
}

fn main() {}
