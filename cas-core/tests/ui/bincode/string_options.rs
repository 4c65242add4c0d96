use cas_core::Versioned;

#[derive(Versioned, Clone)]
#[versioned(string, bincode, counter = "rev")]
struct Packed {
    #[versioned(skip)]
    id: u64,
}

#[derive(Versioned, Clone)]
#[versioned(string, trust_version)]
struct Cart {
    id: u64,
    _schema: u32,
}

fn main() {}
