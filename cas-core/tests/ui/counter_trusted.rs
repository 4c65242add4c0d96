use cas_core::Versioned;

#[derive(Versioned, Clone)]
#[versioned(counter = "version", trust_version)]
struct User {
    id: u64,
}

fn main() {}
