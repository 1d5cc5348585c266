//! SWE-Gym, SWE-smith, R2E-Gym, SWE-rebench V2 and SWE-bench Pro.

mod episodes;
mod harnesses;
mod logs;
mod real;
mod rows;
mod toy;
