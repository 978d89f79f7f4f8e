//! The relay's side of PostgreSQL: connections, what the table is like, and the statements run on it.

mod cleaner;
mod database;
mod marker;
mod reader;
mod schema;
mod table;

pub(crate) use cleaner::clean_for_ever;
pub(crate) use database::Database;
pub(crate) use marker::{Marked, Marker};
pub(crate) use reader::{LARGEST_PAYLOAD, Reader};
pub(crate) use schema::schema;
