//! Feeding a trainer.
