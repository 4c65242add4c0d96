use cas_core::Versioned;

#[derive(Versioned, Clone)]
#[versioned(schema = 2, upgrade)]
struct User {
    id: u64,
    #[versioned(default = 18)]
    age: u8,
}

fn main() {}
