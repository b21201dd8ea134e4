//! The chart's pods and the agent's package, on a real machine. `make test-host` runs these.

mod agent;
mod bed;
mod chart;
mod power;
mod states;
mod trial;
