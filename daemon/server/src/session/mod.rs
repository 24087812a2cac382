//! Sessions: loading and unloading them, running their turns, and copying their logs.

mod copy;
mod journal;
mod live;
mod loading;
mod turns;

pub use copy::{copy, repair, restore, verify};
pub use live::Live;
pub use loading::{Gate, Held, Slot, validate};
