//! Exact arithmetic for the `numeric` scorer. Floats would treat adjacent large integers as equal.

use num_bigint::{BigInt, Sign};

/// Limits the work that a reply such as `9^{9^9}` can cause. This is about 10,000 digits.
const MAX_BITS: u64 = 1 << 15;
const MAX_DIGITS: usize = 10_000;

/// An unreduced fraction with a positive denominator. Operations return `None` if the result is
/// undefined or too large.
#[derive(Debug, Clone)]
pub struct Fraction {
    numerator: BigInt,
    denominator: BigInt,
}

impl From<i32> for Fraction {
    fn from(whole: i32) -> Self {
        Self { numerator: whole.into(), denominator: 1.into() }
    }
}

impl Fraction {
    fn new(numerator: BigInt, denominator: BigInt) -> Option<Self> {
        if numerator.bits().max(denominator.bits()) > MAX_BITS {
            return None;
        }
        match denominator.sign() {
            Sign::NoSign => None,
            Sign::Plus => Some(Self { numerator, denominator }),
            Sign::Minus => Some(Self { numerator: -numerator, denominator: -denominator }),
        }
    }

    /// Reads digits with an optional decimal point.
    pub fn from_decimal(text: &str) -> Option<Self> {
        if text.len() > MAX_DIGITS {
            return None;
        }
        let (whole, decimals) = text.split_once('.').unwrap_or((text, ""));
        let numerator = format!("{whole}{decimals}").parse().ok()?;
        Self::new(numerator, BigInt::from(10).pow(decimals.len() as u32))
    }

    /// Converts a float by way of its shortest decimal representation.
    pub fn from_float(value: f64) -> Option<Self> {
        Self::from_decimal(&value.to_string())
    }

    pub fn negated(self) -> Self {
        Self { numerator: -self.numerator, ..self }
    }

    pub fn plus(&self, other: &Self) -> Option<Self> {
        let numerator = &self.numerator * &other.denominator + &other.numerator * &self.denominator;
        Self::new(numerator, &self.denominator * &other.denominator)
    }

    pub fn times(&self, other: &Self) -> Option<Self> {
        Self::new(&self.numerator * &other.numerator, &self.denominator * &other.denominator)
    }

    pub fn over(&self, other: &Self) -> Option<Self> {
        Self::new(&self.numerator * &other.denominator, &self.denominator * &other.numerator)
    }

    /// Returns `None` unless the exponent is an integer.
    pub fn power(&self, exponent: &Self) -> Option<Self> {
        if (&exponent.numerator % &exponent.denominator).sign() != Sign::NoSign {
            return None;
        }
        let exponent = i32::try_from(&exponent.numerator / &exponent.denominator).ok()?;
        let count = exponent.unsigned_abs();
        if self.numerator.bits().max(self.denominator.bits()) * u64::from(count) > MAX_BITS {
            return None;
        }
        let (top, bottom) = (self.numerator.pow(count), self.denominator.pow(count));
        if exponent < 0 { Self::new(bottom, top) } else { Self::new(top, bottom) }
    }

    /// Accurate to 30 decimal places.
    pub fn square_root(&self) -> Option<Self> {
        if self.numerator.sign() == Sign::Minus {
            return None;
        }
        let scale = BigInt::from(10).pow(30);
        let root = (&self.numerator * &self.denominator * &scale * &scale).sqrt();
        Self::new(root, &self.denominator * scale)
    }

    pub fn is_within(&self, tolerance: &Self, other: &Self) -> bool {
        let difference =
            &self.numerator * &other.denominator - &other.numerator * &self.denominator;
        let allowed = &tolerance.numerator * &self.denominator * &other.denominator;
        (difference * &tolerance.denominator).magnitude() <= allowed.magnitude()
    }
}
