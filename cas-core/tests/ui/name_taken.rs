use cas_core::Versioned;

#[derive(Versioned, Clone)]
struct User {
    id: u64,
    name: String,
    #[versioned(alias = "name")]
    nick: String,
}

fn main() {}
