//! Reads a job's time limit, so that a manifest's `time` works with any scheduler.

const MINUTE: u64 = 60;
const HOUR: u64 = 60 * MINUTE;
const DAY: u64 = 24 * HOUR;

/// Parses a number of minutes, a number with a unit, or one of Slurm's forms: `M:S`, `H:M:S` and
/// `D-H[:M[:S]]`. Anything else gives `None`, and the caller passes it to the scheduler unchanged.
pub fn seconds(time: &str) -> Option<u64> {
    let (days, clock) = match time.split_once('-') {
        Some((days, clock)) => (Some(days), clock),
        None => (None, time),
    };
    let fields: Option<Vec<u64>> = clock.split(':').map(number).collect();
    let Some(fields) = fields else {
        let duration = humantime::parse_duration(time).ok()?;
        return Some(duration.as_secs());
    };

    let units: &[u64] = if days.is_some() || fields.len() == 3 {
        &[HOUR, MINUTE, 1]
    } else {
        &[MINUTE, 1]
    };
    if fields.len() > units.len() {
        return None;
    }

    let mut total = number(days.unwrap_or("0"))? * DAY;
    for (field, unit) in fields.iter().zip(units) {
        total += field * unit;
    }
    Some(total)
}

/// Accepts only 32 bits, so that the total cannot overflow.
fn number(text: &str) -> Option<u64> {
    text.parse::<u32>().ok().map(u64::from)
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
