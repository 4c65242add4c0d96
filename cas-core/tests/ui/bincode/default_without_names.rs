use cas_core::Versioned;

#[derive(Versioned, Clone)]
#[versioned(bincode)]
struct User {
    id: u64,
    #[versioned(default)]
    age: u8,
}

fn main() {}
