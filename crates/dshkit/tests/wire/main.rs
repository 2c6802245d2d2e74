//! The client against faults: on the wire, in the process, and in random use.

mod bridged;
mod chaos;
mod client;
mod closing;
mod damage;
mod handshake;
mod limits;
mod run;
mod shapes;
mod stalls;
mod support;
