//! Randomness for ids, secrets and nonces. It has one source, so that the simulator can seed it.

use rand::distr::{Distribution, StandardUniform};

pub fn value<T>() -> T
where
    StandardUniform: Distribution<T>,
{
    #[cfg(test)]
    if let Some(value) = seeded::value() {
        return value;
    }
    rand::random()
}

#[cfg(test)]
pub mod seeded {
    use std::cell::RefCell;

    use rand::distr::{Distribution, StandardUniform};
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    thread_local! {
        static GENERATOR: RefCell<Option<StdRng>> = const { RefCell::new(None) };
    }

    /// From now on, this thread's random values follow from `seed`.
    pub fn start(seed: u64) {
        GENERATOR.set(Some(StdRng::seed_from_u64(seed)));
    }

    pub(super) fn value<T>() -> Option<T>
    where
        StandardUniform: Distribution<T>,
    {
        GENERATOR.with_borrow_mut(|generator| generator.as_mut().map(RngExt::random))
    }
}
