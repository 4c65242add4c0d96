use cas_core::{Indexable, Versioned};

#[derive(Versioned, Clone)]
#[versioned(index, index(customer), unique(by_nothing = ()))]
#[versioned(index(misspelt = (custmer, placed), twice = (placed, placed), cached = (cache)))]
#[versioned(index(placed = customer, by_time = placed))]
struct Order {
    id: u64,
    #[versioned(index, unique)]
    customer: String,
    #[versioned(index)]
    placed: i64,
    #[versioned(skip)]
    cache: u64,
}

#[derive(Indexable)]
enum Status {
    Open,
    Paid { cents: u64 },
}

fn main() {}
