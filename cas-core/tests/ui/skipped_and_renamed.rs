use cas_core::Versioned;

#[derive(Versioned, Clone)]
struct User {
    id: u64,
    #[versioned(skip, rename = "n")]
    name: String,
}

fn main() {}
