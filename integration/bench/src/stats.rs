//! Order statistics, which the outliers of a busy machine barely move.

/// At least one measurement, in the order taken.
pub struct Samples(Vec<f64>);

impl FromIterator<f64> for Samples {
    fn from_iter<I: IntoIterator<Item = f64>>(values: I) -> Self {
        Self(values.into_iter().collect())
    }
}

impl Samples {
    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn median(&self) -> f64 {
        let sorted = self.sorted();
        sorted[(sorted.len() - 1) / 2].midpoint(sorted[sorted.len() / 2])
    }

    /// The lowest sample that at least 95% of the samples do not exceed.
    pub fn p95(&self) -> f64 {
        self.sorted()[(self.count() * 95).div_ceil(100) - 1]
    }

    /// Each sample over the baseline's of the same round, which cancels drift in the machine's speed.
    pub fn relative_to(&self, baseline: &Self) -> Self {
        self.0.iter().zip(&baseline.0).map(|(own, base)| own / base).collect()
    }

    fn sorted(&self) -> Vec<f64> {
        let mut sorted = self.0.clone();
        sorted.sort_by(f64::total_cmp);
        sorted
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(values: &[f64]) -> Samples {
        values.iter().copied().collect()
    }

    fn down_from(count: u32) -> Samples {
        (1..=count).rev().map(f64::from).collect()
    }

    #[test]
    fn the_median_is_the_middle_or_halfway_between_two() {
        assert_eq!(of(&[7.0]).median(), 7.0);
        assert_eq!(of(&[900.0, 1.0, 2.0]).median(), 2.0);
        assert_eq!(of(&[4.0, 900.0, 1.0, 2.0]).median(), 3.0);
    }

    #[test]
    fn p95_leaves_at_most_a_twentieth_above_it() {
        for (count, expected) in [(1, 1.0), (19, 19.0), (20, 19.0), (21, 20.0), (100, 95.0)] {
            assert_eq!(down_from(count).p95(), expected, "of {count}");
        }
    }

    #[test]
    fn ratios_pair_the_samples_of_one_round() {
        let ratios = of(&[2.0, 30.0, 8.0]).relative_to(&of(&[1.0, 10.0, 16.0]));
        assert_eq!(ratios.0, [2.0, 3.0, 0.5]);
    }
}
