use cas_core::Versioned;

#[derive(Versioned, Clone)]
#[versioned(json)]
struct User {
    id: u64,
    #[versioned(bincode)]
    avatar: Vec<u8>,
}

fn main() {}
