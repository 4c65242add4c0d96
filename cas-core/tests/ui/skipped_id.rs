use cas_core::Versioned;

#[derive(Versioned, Clone)]
struct User {
    #[versioned(skip)]
    id: u64,
}

fn main() {}
