//! The `dshkit` command.

fn main() {}
