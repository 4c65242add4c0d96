mod forward;
mod inspection;
mod interface;
mod methods;
mod migrate;
mod migration;
mod repo;
mod scan;
mod shorthand;
mod watching;

pub use inspection::Inspection;
pub use interface::Repository;
pub use migration::Migration;
pub use repo::Repo;
