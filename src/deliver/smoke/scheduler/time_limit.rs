//! Reads a job's time limit, so that a manifest's `time` works with any scheduler.

/// Minutes, a number with a unit, or one of Slurm's forms: `M:S`, `H:M:S`, `D-H[:M[:S]]`.
pub fn seconds(time: &str) -> Option<u64> {
    let (days, clock) = time
        .split_once('-')
        .map_or((None, time), |(days, clock)| (Some(days), clock));
    let Some(parts) = clock
        .split(':')
        .map(|part| part.parse::<u32>().ok().map(u64::from))
        .collect::<Option<Vec<_>>>()
    else {
        return humantime::parse_duration(time)
            .ok()
            .map(|duration| duration.as_secs());
    };
    let units: &[u64] = if days.is_some() || parts.len() == 3 {
        &[3600, 60, 1]
    } else {
        &[60, 1]
    };
    let days = days.map_or(Some(0), |days| days.parse::<u32>().ok())?;
    (parts.len() <= units.len()).then(|| {
        u64::from(days) * 86400
            + parts
                .iter()
                .zip(units)
                .map(|(part, unit)| part * unit)
                .sum::<u64>()
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn times_are_read_as_either_scheduler_writes_them() {
        let times = ["30", "90s", "1h", "2:30", "01:00:00", "1-2", "1-0:30"].map(super::seconds);
        assert_eq!(times, [1800, 90, 3600, 150, 3600, 93600, 88200].map(Some));
        assert_eq!(["UNLIMITED", "1:2:3:4"].map(super::seconds), [None; 2]);
    }
}
