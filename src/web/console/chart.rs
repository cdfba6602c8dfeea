//! Bar charts. The template draws them as SVG, on a scale of 0 to 1000.

const RANKED_MAX: usize = 6;

pub struct Chart {
    pub title: &'static str,
    /// Bars stand side by side over time; otherwise they lie in order of size.
    pub is_over_time: bool,
    pub bars: Vec<Bar>,
    /// The highest bar's value.
    pub peak: String,
}

pub struct Bar {
    pub label: String,
    pub value: String,
    pub size: i64,
}

impl Chart {
    /// Each point is a label, a value, and that value as text.
    pub fn over_time(title: &'static str, points: impl IntoIterator<Item = (String, i64, String)>) -> Self {
        let points: Vec<_> = points.into_iter().collect();
        let (highest, peak) = points
            .iter()
            .max_by_key(|(_, value, _)| *value)
            .map(|(_, value, text)| (*value, text.clone()))
            .unwrap_or_default();
        // Whatever is above zero stays visible.
        let size =
            |value: i64| if value <= 0 { 0 } else { (i128::from(value) * 1000 / i128::from(highest)).max(12) as i64 };
        Self {
            title,
            is_over_time: true,
            peak,
            bars: points
                .into_iter()
                .map(|(label, value, text)| Bar { label, value: text, size: size(value) })
                .collect(),
        }
    }

    pub fn ranked(title: &'static str, points: impl IntoIterator<Item = (String, i64, String)>) -> Self {
        let mut points: Vec<_> = points.into_iter().filter(|(_, value, _)| *value > 0).collect();
        points.sort_by_key(|(_, value, _)| -value);
        points.truncate(RANKED_MAX);
        Self { is_over_time: false, ..Self::over_time(title, points) }
    }

    pub fn is_empty(&self) -> bool {
        self.bars.iter().all(|bar| bar.size == 0)
    }

    pub fn first_and_last(&self) -> [&str; 2] {
        [self.bars.first(), self.bars.last()].map(|bar| bar.map_or("", |bar| &bar.label))
    }
}
