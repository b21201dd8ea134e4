//! `try`, in the chart's role for it, through Karpenter: the stand-in, or the real one when `KARPENTER_BIN` names it.

mod bed;
mod endings;
mod isolation;
mod outcomes;
mod shapes;

use bed::{Bed, check, probe};
