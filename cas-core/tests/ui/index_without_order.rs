use cas_core::Versioned;

#[derive(Versioned, Clone)]
struct Order {
    id: u64,
    #[versioned(index)]
    status: Status,
}

#[derive(Clone, serde::Serialize, serde::Deserialize)]
enum Status {
    Open,
}

fn main() {}
