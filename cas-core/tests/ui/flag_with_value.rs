use cas_core::Versioned;

#[derive(Versioned, Clone)]
#[versioned(json = true)]
struct User {
    id: u64,
}

fn main() {}
