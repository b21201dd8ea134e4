//! Rollouts through Karpenter: the stand-in, or the real one when `KARPENTER_BIN` names it.

mod bed;
mod blocked;
mod budgets;
mod consolidation;
mod defaults;
mod gate;
mod handoff;
mod health;
mod ignored;
mod karpenter;
mod outcome;
mod queries;
mod replacements;
mod rollback;
mod steps;
mod stops;
mod story;
mod versions;

use bed::{Bed, canary_in, long_soak, policy};
