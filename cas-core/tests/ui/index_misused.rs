use cas_core::Versioned;

#[derive(Versioned, Clone)]
struct Order {
    id: u64,
    #[versioned(index)]
    placed: i64,
}

fn main() {
    let _ = Order::INDEXES.placed.range("monday"..);
    let _ = Order::INDEXES.placed.range(1..).eq(2);
}
